"""`retigrade train`, `retigrade ensemble` and `retigrade calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer

import retigrade
from retigrade.cli import options
from retigrade.datasets.records import TableOptions
from retigrade.progress import log

if TYPE_CHECKING:
    from retigrade.evaluation.ensembling import Ensembled
    from retigrade.training.run import Trained


@options.reads_tables()
def train(
    table: TableOptions,
    data: options.DataPaths,
    out: options.ModelOut,
    recipe: options.RecipeName = None,
    settings: options.Settings = None,
    from_model: options.FromModel = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a model. The same command resumes a run that was stopped."""
    changes = options.pairs(settings or [], "--set")
    trained = retigrade.train(
        data, out, recipe=recipe, settings=changes, from_model=from_model, table=table, overwrite=overwrite
    )
    if trained:
        finish(out, trained)


@options.reads_tables()
def ensemble(
    table: TableOptions,
    models: Annotated[list[Path], typer.Argument(metavar="MODEL", help="Model folders, or built-in.")],
    tune_on: Annotated[list[Path], typer.Option(metavar="DATA", help="Labelled photos that no model learned from.")],
    out: options.ModelOut,
    combine: Annotated[Literal["mean", "vote"], typer.Option(help="Weighted mean, or majority vote.")] = "mean",
    tune_for: Annotated[
        Literal["score", "accuracy"], typer.Option(help="Choose weights by ranked probability score, or accuracy.")
    ] = "score",
    overwrite: options.Overwrite = False,
) -> None:
    """Join saved models into one."""
    done = retigrade.ensemble(
        models, out, tune_on=tune_on, combination=combine, tune_for=tune_for, table=table, overwrite=overwrite
    )
    log.info("Weights: %s", ", ".join(f"{name} {weight:.2f}" for name, weight in done.weights.items()))
    finish(out, done)


def finish(out: Path, made: "Trained | Ensembled") -> NoReturn:
    from retigrade.reports.pages import figure

    log.info("Validation: %s", ", ".join(f"{name} {figure(value)}" for name, value in made.validation.items()))
    log.info("Model: %s", out)
    if made.failure:
        log.error("Error: %s. The model is kept, but refuses to grade.", made.failure)
    raise typer.Exit(1 if made.failure or made.unreadable else 0)


@options.reads_tables()
def calibrate(
    table: TableOptions,
    data: options.DataPaths,
    out: options.ModelOut,
    model: options.ModelFolder = None,
    sensitivity: Annotated[float, typer.Option(help="The share of referable photos that must be referred.")] = 0.95,
    overwrite: options.Overwrite = False,
) -> None:
    """Refit a model's probabilities and thresholds on your own labelled photos."""
    done = retigrade.calibrate(data, out, model=model, sensitivity=sensitivity, table=table, overwrite=overwrite)
    fit = done.calibration
    log.info("On %d photos: temperature %s, referral threshold %s", fit.photos, fit.temperature, fit.referral_threshold)
    if fit.thresholds:
        log.info("Other thresholds: %s", ", ".join(f"{name} {value}" for name, value in fit.thresholds.items()))
    log.info("Model: %s", out)
    raise typer.Exit(1 if done.unreadable else 0)
