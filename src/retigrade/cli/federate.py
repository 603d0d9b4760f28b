"""`retigrade federate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import retigrade
from retigrade.cli import options
from retigrade.cli.learn import finish
from retigrade.datasets.records import TableOptions
from retigrade.progress import log

app = typer.Typer(no_args_is_help=True, help="Train one model across hospitals, with no photo leaving its site.")

KitFolder = Annotated[Path, typer.Argument(metavar="KIT", help="Your folder from `retigrade federate init`.")]


@app.command()
@options.reads_tables()
def simulate(
    table: TableOptions,
    data: options.DataPaths,
    out: options.ModelOut,
    sites: Annotated[
        int | None, typer.Option(metavar="N", help="Split the data among so many. Default: 3, or one for each DATA.")
    ] = None,
    partition: Annotated[
        Literal["even", "paper", "dirichlet"] | None, typer.Option(help="How to split it. Default: even.")
    ] = None,
    alpha: Annotated[float, typer.Option(help="Dirichlet's: the lower, the more the sites' grades differ.")] = 0.5,
    site_column: Annotated[str | None, typer.Option(help="Take each photo's site from this column instead.")] = None,
    recipe: options.RecipeName = None,
    settings: options.Settings = None,
    from_model: options.FromModel = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run a whole federation on this machine. The same command resumes it."""
    trained = retigrade.simulate(
        data,
        out,
        sites=sites,
        partition=partition,
        alpha=alpha,
        site_column=site_column,
        recipe=recipe,
        settings=options.pairs(settings or [], "--set"),
        from_model=from_model,
        table=table,
        overwrite=overwrite,
    )
    finish(out, trained)


@app.command()
def init(
    sites: Annotated[list[str], typer.Argument(metavar="SITE", help="A name for each hospital.")],
    host: Annotated[str, typer.Option(help="The coordinator's name or IPv4 address, as the sites reach it.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the kits.")] = Path("kits"),
    port: Annotated[int, typer.Option(help="The coordinator's port.")] = 8002,
) -> None:
    """Make a kit, with its certificate, for the coordinator and for each hospital."""
    from retigrade.federation.kits import COORDINATOR_FOLDER, make_kits

    make_kits(out, sites, host, port)
    log.info("Keep %s. Send each hospital its own folder, privately: it holds a key.", out / COORDINATOR_FOLDER)


@app.command()
def serve(
    kit: KitFolder,
    out: options.ModelOut,
    recipe: options.RecipeName = None,
    settings: options.Settings = None,
    from_model: options.FromModel = None,
    listen: Annotated[str | None, typer.Option(help="The address to listen on, if not the kit's host.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run the coordinator. The same command resumes from the last round."""
    from retigrade.federation.coordinator import serve

    changes = options.pairs(settings or [], "--set")
    finish(
        out, serve(kit, out, recipe=recipe, settings=changes, from_model=from_model, listen=listen, overwrite=overwrite)
    )


@app.command()
@options.reads_tables()
def join(
    table: TableOptions,
    kit: KitFolder,
    data: options.DataPaths,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the finished model goes. Default: KIT/model.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Take part as a hospital. Only weights, counts and summed figures are sent."""
    from retigrade.federation.site import join

    out = out or kit / "model"
    finish(out, join(kit, data, out, table=table, overwrite=overwrite))
