"""`retigrade serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from retigrade.cli import options
from retigrade.errors import RetigradeError

_NETWORK = "Serving the page to other computers (needs TLS)"
_IN, _OUT = "Photos in", "Reports out"


def _option(panel: str, text: str, metavar: str | None = None, **limits: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel, **limits)


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The page's port; 0 takes any free one.")] = 8000,
    model: options.ModelFolder = None,
    store: Annotated[Path, typer.Option(metavar="DIR", help="The folder for photos and reviews.")] = Path(
        "~/retigrade-reviews"
    ),
    watch: Annotated[Path | None, _option(_IN, "Take the photos that a camera writes here.", "DIR")] = None,
    name_pattern: Annotated[
        str | None, _option(_IN, "How to read file names, with the groups patient, eye and visit.", "REGEX")
    ] = None,
    dicom_port: Annotated[
        int | None, _option(_IN, "Receive DICOM on this port, as RETIGRADE.", "N", min=0, max=65535)
    ] = None,
    dicom_host: Annotated[str | None, _option(_IN, "The address to receive on. Default: 127.0.0.1.")] = None,
    dicom_allow: Annotated[
        list[str] | None, _option(_IN, "A camera, or a network, that may send. Repeat for each.", "[AE@]ADDRESS")
    ] = None,
    dicom_cert: Annotated[Path | None, _option(_IN, "Receive over TLS, with this PEM certificate.")] = None,
    dicom_key: Annotated[Path | None, _option(_IN, "Its private key.")] = None,
    dicom_ca: Annotated[Path | None, _option(_IN, "Cameras need a certificate that this one has signed.")] = None,
    send_to: Annotated[str | None, _option(_OUT, "Send structured reports to this archive.", "AE@HOST:PORT")] = None,
    send_after: Annotated[
        float, _option(_OUT, "How long a visit must be quiet before the model's result goes.", "SECONDS", min=0)
    ] = 15,
    archive_ca: Annotated[Path | None, _option(_OUT, "Send over TLS, trusting this PEM certificate.")] = None,
    host: Annotated[str, _option(_NETWORK, "The address to listen on.")] = "127.0.0.1",
    tls_cert: Annotated[Path | None, _option(_NETWORK, "A PEM certificate.")] = None,
    tls_key: Annotated[Path | None, _option(_NETWORK, "Its private key.")] = None,
    token_file: Annotated[
        Path | None, _option(_NETWORK, "Holds the secret that clients send. Default: the file `token` in the store.")
    ] = None,
) -> None:
    """Run a screening clinic: photos in from cameras, a page to review them, and reports out to the archive."""
    from retigrade.clinic.dicom.connections import Door
    from retigrade.clinic.dicom.peers import Archive, Certificates, Sender
    from retigrade.clinic.service import Ways, run_clinic
    from retigrade.clinic.web.server import Listener
    from retigrade.datasets.names import compile_name_pattern

    if dicom_port is None and (dicom_host or dicom_allow or dicom_ca or ((dicom_cert or dicom_key) and not archive_ca)):
        raise RetigradeError("the --dicom options are for receiving, which needs --dicom-port")
    if archive_ca and send_to is None:
        raise RetigradeError("--archive-ca needs --send-to")
    certificates = Certificates(dicom_cert, dicom_key, dicom_ca, archive_ca)
    door = None
    if dicom_port is not None:
        senders = tuple(map(Sender.parse, dicom_allow or ()))
        door = Door(dicom_port, dicom_host or Door.host, senders, certificates.for_receiving())
    ways = Ways(
        door=door,
        watch=watch.expanduser() if watch else None,
        archive=None if send_to is None else Archive.parse(send_to, certificates.for_sending()),
        quiet_seconds=send_after,
    )
    pattern = compile_name_pattern(name_pattern) if name_pattern else None
    run_clinic(Listener(host, port, tls_cert, tls_key, token_file), store.expanduser(), model, pattern, ways)
