"""`retigrade train` and `retigrade calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

import retigrade
from retigrade.cli import options
from retigrade.datasets.records import TableOptions
from retigrade.progress import log


@options.reads_tables()
def train(
    table: TableOptions,
    data: options.DataPaths,
    out: options.ModelOut,
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="default, fine-tune, built-in or a TOML file.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe value.")
    ] = None,
    from_model: Annotated[
        Path | None, typer.Option("--from", metavar="MODEL", help="Fine-tune a model folder, or built-in.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a model. The same command resumes a run that was stopped."""
    changes = options.pairs(settings or [], "--set")
    trained = retigrade.train(
        data, out, recipe=recipe, settings=changes, from_model=from_model, table=table, overwrite=overwrite
    )
    if trained is None:
        return
    from retigrade.reports.pages import figure

    log.info("Validation: %s", ", ".join(f"{name} {figure(value)}" for name, value in trained.validation.items()))
    log.info("Model: %s", out)
    if trained.failure:
        log.error("Error: %s. The model is kept, but refuses to grade.", trained.failure)
    raise typer.Exit(1 if trained.failure or trained.unreadable else 0)


@options.reads_tables()
def calibrate(
    table: TableOptions,
    data: options.DataPaths,
    out: options.ModelOut,
    model: options.ModelFolder = None,
    sensitivity: Annotated[float, typer.Option(help="The share of referable photos that must be referred.")] = 0.95,
    overwrite: options.Overwrite = False,
) -> None:
    """Refit a model's probabilities and referral threshold on your own labelled photos."""
    done = retigrade.calibrate(data, out, model=model, sensitivity=sensitivity, table=table, overwrite=overwrite)
    fit = done.calibration
    log.info("On %d photos: temperature %s, referral threshold %s", fit.photos, fit.temperature, fit.referral_threshold)
    log.info("Model: %s", out)
    raise typer.Exit(1 if done.unreadable else 0)
