"""`retigrade compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import retigrade
from retigrade.cli import options
from retigrade.datasets.records import TableOptions
from retigrade.progress import counted, log

if TYPE_CHECKING:
    from retigrade.evaluation.compare_figures import Estimate

_SHOWN = ("kappa", "auc", "sensitivity", "specificity")


@options.reads_tables()
def compare(
    table: TableOptions,
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL", help="Model folders, built-in, or tables of predictions.")
    ],
    on: Annotated[list[Path], typer.Option(metavar="DATA", help="A label table, or a folder of grade folders.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For comparison.json, disagreements.csv and report.html.")],
    split: Annotated[
        str | None, typer.Option(help="train, val, test or all. By default test, if there is one.")
    ] = None,
    gate: options.GateOn = True,
) -> None:
    """Measure several models on the same photos, with paired differences."""
    done = retigrade.compare(models, out, on=on, split=split, gate=gate, table=table)
    print(f"Split {done.split}: {counted(done.photos, 'photo')}, {done.graded_by_all:,} graded by all")
    for name, model in done.models.items():
        _show(name, model.figures, ".3f")
    for pair in done.differences:
        _show(f"{pair.second} less {pair.first}", pair.figures, "+.3f")
    print(f"They disagree on {counted(done.disagreements, 'photo')}")
    for caveat in done.caveats:
        print(options.printable(f"Caution: {caveat}"))
    log.info("Report: %s", out / "report.html")
    raise typer.Exit(1 if done.missing or done.unreadable else 0)


def _show(title: str, figures: dict[str, Estimate], form: str) -> None:
    defined = [name for name in _SHOWN if figures[name].value is not None]
    print(options.printable(title if defined else f"{title}: no figure is defined"))
    for name in defined:
        bounds = " to ".join(format(bound, form) for bound in figures[name].interval or ())
        print(f"  {name:12}{figures[name].value:{form}}" + (f"  ({bounds})" if bounds else ""))
