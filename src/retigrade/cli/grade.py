"""`retigrade grade` and `retigrade demo`."""

from enum import StrEnum
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from retigrade.cli import options
from retigrade.datasets.records import TableOptions
from retigrade.errors import RetigradeError
from retigrade.progress import log


class By(StrEnum):
    """What a row of results stands for."""

    photo = "photo"
    eye = "eye"
    patient = "patient"


Report = Annotated[Path | None, typer.Option(metavar="DIR", help="Write an HTML worklist with heat maps here.")]


@options.reads_tables(with_grades=False)
def grade(
    table: TableOptions,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH", readable=False, help="Photos, or folders of them.")],
    model: options.ModelFolder = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .csv or .jsonl file, instead of standard output.")
    ] = None,
    report: Report = None,
    letters: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a PDF letter for each visit here.")] = None,
    by: Annotated[By, typer.Option(help="One row for each; an eye or a patient gets one for each visit.")] = By.photo,
    ids: Annotated[Path | None, typer.Option(metavar="TABLE", help="Each photo's patient, eye and visit.")] = None,
    gate: options.GateOn = True,
) -> None:
    """Grade photos, with one row of results for every file."""
    from retigrade.cli.results import Destinations, grade_and_show
    from retigrade.screening.job import GradingJob

    job, to = GradingJob.of(paths, ids, table), Destinations(out, report, letters, inputs=[*paths, ids])
    try:
        raise typer.Exit(grade_and_show(job, to, by.value, model, gate))
    except BrokenPipeError:  # Typer would exit with 1, which here means that all results were written
        raise RetigradeError("standard output was closed before the last result") from None


def demo(report: Report = Path("demo-report")) -> None:
    """Grade a real photo of a healthy eye."""
    from retigrade.cli.results import Destinations, grade_and_show
    from retigrade.screening.job import GradingJob

    log.info("Grading a photo of a healthy left eye (Mikael Häggström, CC0)")
    job = GradingJob.of([Path(str(files("retigrade") / "demo" / "retina.jpg"))])
    raise typer.Exit(grade_and_show(job, Destinations(report=report, in_words=True)))
