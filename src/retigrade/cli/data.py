"""`retigrade evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import retigrade
from retigrade.cli import options
from retigrade.datasets.records import TableOptions
from retigrade.progress import counted, log

if TYPE_CHECKING:
    from retigrade.evaluation.report import Evaluation
    from retigrade.evaluation.summary import Summary


@options.reads_tables()
def evaluate(
    table: TableOptions,
    data: options.DataPaths,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For metrics.json, predictions.csv and report.html.")],
    model: options.ModelFolder = None,
    split: Annotated[
        str | None, typer.Option(help="train, val, test or all. By default test, if there is one.")
    ] = None,
    breakdown: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Figures for each value of it.")] = None,
    by: Annotated[
        Literal["photo", "eye", "patient"], typer.Option(help="What the figures count, decided as `grade --by` does.")
    ] = "photo",
    gate: options.GateOn = True,
) -> None:
    """Measure a model on labelled photos."""
    evaluation = retigrade.evaluate(
        data, out, model=model, split=split, breakdown=breakdown or (), by=by, gate=gate, table=table
    )
    show_evaluation(evaluation)
    log.info("Report: %s", out / "report.html")
    raise typer.Exit(1 if evaluation.missing or evaluation.unreadable else 0)


def show_evaluation(evaluation: Evaluation) -> None:
    """Print the main figures, with their caveats right under them."""
    unit = "visit" if evaluation.by == "patient" else evaluation.by
    doubt = "" if evaluation.held_out else " (NOT verified as a test figure)"
    show_summary(f"Split {evaluation.split}{doubt}", evaluation, unit)
    for caveat in evaluation.caveats:
        print(f"  ! {caveat}")
    for column, parts in evaluation.breakdown.items():
        for value, part in parts.items():
            show_summary(f"{column} {value}{doubt}", part, unit, brief=True)


def show_summary(title: str, summary: Summary, unit: str = "photo", brief: bool = False) -> None:
    """Print a few lines. If `brief`, only for the grade and for referral."""
    from retigrade.reports.pages import figure

    print(options.printable(f"{title}: {counted(summary.cases, unit)}, {summary.graded:,} graded"))
    parts: dict[str, dict[str, Any]] = {}
    if summary.cases:
        parts["grade"] = {name: summary[name] for name in ("accuracy", "kappa", "calibration_error")}
        parts["referable"] = summary.referable
    if summary.cases > summary.graded and not brief:
        parts["referable, retakes counted as referred"] = summary.referable_with_retakes
        parts["referable, retakes counted as not referred"] = summary.referable_retakes_not_referred
    if summary.labelled_ungradable.photos and not brief:
        parts["labelled ungradable"] = summary.labelled_ungradable
    for output, figures in (parts if brief else parts | summary.outputs).items():
        shown = (f"{name} {value if isinstance(value, int) else figure(value)}" for name, value in figures.items())
        print(f"  {output}:", ", ".join(shown))
