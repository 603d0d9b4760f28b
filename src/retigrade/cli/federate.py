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
FlareKit = Annotated[Path, typer.Argument(metavar="KIT", help="Your folder from `nvflare provision`.")]
Unmasked = Annotated[
    bool, typer.Option("--unmasked", help="Ask to see each site's own results. Each site's operator must allow it.")
]
SiteOut = Annotated[Path | None, typer.Option(metavar="DIR", help="Where the finished model goes. Default: KIT/model.")]
_SITE = "What the site allows"
Epsilon = Annotated[
    float | None, typer.Option(help="A privacy budget for each patient, over all runs.", rich_help_panel=_SITE)
]
Delta = Annotated[float | None, typer.Option(help="The budget's delta. Default: 1e-5.", rich_help_panel=_SITE)]
FewestPhotos = Annotated[
    int, typer.Option(metavar="N", min=1, help="Send nothing that rests on fewer photos.", rich_help_panel=_SITE)
]
AllowUnmasked = Annotated[
    bool,
    typer.Option("--allow-unmasked", help="Let the coordinator see this site's own results.", rich_help_panel=_SITE),
]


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
    epsilon: Annotated[float | None, typer.Option(help="Give every site this privacy budget.")] = None,
    unmasked: Unmasked = False,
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
        epsilon=epsilon,
        masked=not unmasked,
        overwrite=overwrite,
    )
    finish(out, trained)


@app.command()
def init(
    sites: Annotated[list[str], typer.Argument(metavar="SITE", help="A name for each hospital.")],
    host: Annotated[str, typer.Option(help="The coordinator's name or IPv4 address, as the sites reach it.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the kits.")] = Path("kits"),
    port: Annotated[int, typer.Option(help="The coordinator's port.")] = 8002,
    keep_authority: Annotated[
        bool, typer.Option("--keep-authority", help="Keep the key that signs kits, so that sites can be added.")
    ] = False,
) -> None:
    """Make a kit, with its certificate, for the coordinator and for each hospital."""
    from retigrade.federation.kits import AUTHORITY_FOLDER, COORDINATOR_FOLDER, make_kits

    make_kits(out, sites, host, port, keep_authority)
    log.info("Keep %s. Send each hospital its own folder, privately: it holds a key.", out / COORDINATOR_FOLDER)
    if keep_authority:
        log.info("Whoever has %s can pose as a site: give it to someone but the coordinator.", out / AUTHORITY_FOLDER)


@app.command()
def add_site(
    authority: Annotated[Path, typer.Argument(help="The folder that `init --keep-authority` wrote.")],
    site: Annotated[str, typer.Argument(help="The hospital's name.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For its kit. Default: SITE, beside AUTHORITY.")
    ] = None,
) -> None:
    """Make a kit for one more hospital. The others keep theirs, and it can join a run that is under way."""
    from retigrade.federation.kits import add_site

    add_site(authority, site, out := out or authority.resolve().parent / site)
    log.info("Send %s to the hospital, privately: it holds a key.", out)


@app.command()
def serve(
    kit: KitFolder,
    out: options.ModelOut,
    recipe: options.RecipeName = None,
    settings: options.Settings = None,
    from_model: options.FromModel = None,
    listen: Annotated[str | None, typer.Option(help="The address to listen on, if not the kit's host.")] = None,
    unmasked: Unmasked = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Run the coordinator. The same command resumes from the last round."""
    from retigrade.federation.serve import serve

    trained = serve(
        kit,
        out,
        recipe=recipe,
        settings=options.pairs(settings or [], "--set"),
        from_model=from_model,
        listen=listen,
        masked=not unmasked,
        overwrite=overwrite,
    )
    finish(out, trained)


@app.command()
@options.reads_tables()
def join(
    table: TableOptions,
    kit: KitFolder,
    data: options.DataPaths,
    out: SiteOut = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    fewest_photos: FewestPhotos = 5,
    allow_unmasked: AllowUnmasked = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Take part as a hospital. Weights, counts and scores leave only masked, to be summed with other sites'."""
    from retigrade.federation.join import Policy, join

    out, policy = out or kit / "model", Policy(epsilon, delta, fewest_photos, allow_unmasked)
    finish(out, join(kit, data, out, table=table, policy=policy, overwrite=overwrite))


@app.command()
def export_job(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The job's folder.")],
    recipe: options.RecipeName = None,
    settings: options.Settings = None,
    from_model: options.FromModel = None,
    sites: Annotated[
        list[str] | None, typer.Option("--site", metavar="NAME", help="A site to wait for. Default: all connected.")
    ] = None,
    unmasked: Unmasked = False,
) -> None:
    """Write a job, with no code in it, for an NVIDIA FLARE deployment that already exists."""
    from retigrade.federation.existing import export_job

    changes = options.pairs(settings or [], "--set")
    export_job(out, recipe=recipe, settings=changes, from_model=from_model, sites=sites or (), masked=not unmasked)
    log.info("Once the server and each site have run `retigrade federate prepare`, submit %s with FLARE.", out)


@app.command()
@options.reads_tables()
def prepare(
    table: TableOptions,
    kit: FlareKit,
    data: Annotated[list[Path] | None, typer.Argument(metavar="[DATA]", help="At a site: its label tables.")] = None,
    out: SiteOut = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    fewest_photos: FewestPhotos = 5,
    allow_unmasked: AllowUnmasked = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Let an exported job run at your FLARE server or site."""
    from retigrade.federation.existing import prepare
    from retigrade.federation.join import Policy

    policy = Policy(epsilon, delta, fewest_photos, allow_unmasked)
    prepare(kit, data or (), out, table=table, policy=policy, overwrite=overwrite)
