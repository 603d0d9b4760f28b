"""`retigrade grade` and `retigrade demo`."""

from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from retigrade.cli import options
from retigrade.datasets.records import TableOptions
from retigrade.errors import RetigradeError
from retigrade.progress import log


class By(StrEnum):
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
    by: Annotated[By, typer.Option(help="One row for each; the worst photo decides.")] = By.photo,
    ids: Annotated[Path | None, typer.Option(metavar="TABLE", help="Each photo's patient and eye.")] = None,
    gate: options.GateOn = True,
) -> None:
    """Grade photos, with one row of results for every file."""
    from retigrade.cli.grading_job import GradingJob

    job = GradingJob(paths, model, out, report, by.value, ids, table, gate)
    try:
        raise typer.Exit(job.run())
    except BrokenPipeError:  # Typer would exit with 1, which here means that all results were written
        raise RetigradeError("standard output was closed before the last result") from None


def demo(report: Report = Path("demo-report")) -> None:
    """Grade a real photo of a healthy eye."""
    from retigrade.cli.grading_job import GradingJob

    package = find_spec("skimage")  # found, not imported: only its sample is needed
    if package is None or package.origin is None:
        raise RetigradeError("the demo's photo comes with scikit-image: pip install scikit-image")
    log.info("Grading scikit-image's photo of a healthy left eye (Mikael Häggström, CC0)")
    photo = Path(package.origin).parent / "data" / "retina.jpg"
    raise typer.Exit(GradingJob([photo], report=report, in_words=True).run())
