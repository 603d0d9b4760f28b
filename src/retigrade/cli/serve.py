"""`retigrade serve`."""

from pathlib import Path
from typing import Annotated

import typer

from retigrade.cli import options

_NETWORK = "Serving other computers (all four are needed)"


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    model: options.ModelFolder = None,
    store: Annotated[Path, typer.Option(metavar="DIR", help="The folder for photos and reviews.")] = Path(
        "~/retigrade-reviews"
    ),
    host: Annotated[str, typer.Option(help="The address to listen on.", rich_help_panel=_NETWORK)] = "127.0.0.1",
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate.", rich_help_panel=_NETWORK)] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key.", rich_help_panel=_NETWORK)] = None,
    token_file: Annotated[
        Path | None, typer.Option(help="Holds the secret that clients send.", rich_help_panel=_NETWORK)
    ] = None,
) -> None:
    """Start the review page and the HTTP API."""
    from retigrade.clinic.web.server import Listener, run_server

    run_server(Listener(host, port, tls_cert, tls_key, token_file), store.expanduser(), model)
