"""`retigrade train`, `retigrade ensemble` and `retigrade calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer

import retigrade
from retigrade.cli import options
from retigrade.cli.data import show_evaluation, show_summary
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
    folds: Annotated[
        int | None, typer.Option(metavar="K", help="Cross-validate by patient, and save the folds' ensemble.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a model. The same command resumes a run that was stopped."""
    changes = options.pairs(settings or [], "--set")
    trained = retigrade.train(
        data, out, recipe=recipe, settings=changes, from_model=from_model, folds=folds, table=table, overwrite=overwrite
    )
    if trained and trained.out_of_fold:
        from retigrade.models.folder import run_folder
        from retigrade.training.folds import OUT_OF_FOLD

        show_evaluation(trained.out_of_fold)
        log.info("Out-of-fold predictions: %s", run_folder(out) / OUT_OF_FOLD)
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


def finish(out: Path, made: Trained | Ensembled) -> NoReturn:
    """Show how a new model did, and exit."""
    from retigrade.reports.pages import figure

    log.info("Validation: %s", ", ".join(f"{name} {figure(value)}" for name, value in made.validation.items()))
    for caveat in made.caveats:
        log.warning("  %s", caveat)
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
    old, new = done.earlier, done.calibration
    print(f"Fitted on {new.photos:,} photos: temperature {old.temperature} -> {new.temperature}")
    changes = {"referral": (old.referral_threshold, new.referral_threshold)}
    changes |= {name: (was, now) for name, was in old.thresholds.items() if (now := new.thresholds[name]) != was}
    print("  thresholds:", ", ".join(f"{name} {was} -> {now}" for name, (was, now) in changes.items()))
    show_summary("Before, on the test part", done.before, brief=True)
    show_summary("After, on the test part", done.after, brief=True)
    for caveat in done.caveats:
        print(f"  ! {caveat}")
    log.info("Model: %s", out)
    raise typer.Exit(1 if done.unreadable else 0)
