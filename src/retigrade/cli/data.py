"""`retigrade check` and `retigrade evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import retigrade
from retigrade.cli import options
from retigrade.datasets.records import TableOptions
from retigrade.grades import GRADE_LABELS
from retigrade.progress import counted, log

_EXAMPLES = 5


@options.reads_tables()
def check(
    table: TableOptions,
    data: options.DataPaths,
    as_json: Annotated[bool, typer.Option("--json", help="List every finding, as JSON.")] = False,
) -> None:
    """Count a data set's photos, and find missing, unreadable and duplicate ones."""
    audit = retigrade.check(data, table=table)
    if as_json:
        print(json.dumps(audit, indent=2))
    else:
        _show_audit(audit)
    raise typer.Exit(1 if audit["missing"] or audit["unreadable"] else 0)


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
    gate: options.GateOn = True,
) -> None:
    """Measure a model on labelled photos."""
    metrics = retigrade.evaluate(data, out, model=model, split=split, breakdown=breakdown or (), gate=gate, table=table)
    _show_metrics(f"Split {metrics['split']}", metrics)
    for column, parts in metrics["breakdown"].items():
        for value, part in parts.items():
            _show_metrics(f"{column} {value}", part)
    log.info("Report: %s", out / "report.html")
    raise typer.Exit(1 if metrics["missing"] or metrics["unreadable"] else 0)


def _show_metrics(title: str, metrics: dict[str, Any]) -> None:
    from retigrade.reports.pages import figure

    print(options.printable(f"{title}: {counted(metrics['photos'], 'photo')}, {metrics['graded']:,} graded"))
    if metrics["photos"]:
        print(f"  accuracy {figure(metrics['accuracy'])}, kappa {figure(metrics['kappa'])}")
    for output, figures in ({"referable": metrics.get("referable")} | metrics["outputs"]).items():
        if figures:
            shown = (f"{name} {value if isinstance(value, int) else figure(value)}" for name, value in figures.items())
            print(f"  {output}:", ", ".join(shown))


def _show_audit(audit: dict[str, Any]) -> None:
    print(
        counted(audit["photos"], "photo")
        + (f" of {counted(audit['patients'], 'patient')}" if audit["patients"] else "")
    )
    for grade, count in enumerate(audit["grades"]):
        print(f"  {count:7,}  {grade} {GRADE_LABELS[grade]}")
    if audit["no_grade"]:
        print(f"  {audit['no_grade']:7,}  no grade, or ungradable")
    for title, name in (("Also labelled", "findings"), ("Sources", "sources"), ("Splits", "splits")):
        if audit[name]:
            print(
                options.printable(f"{title}: " + ", ".join(f"{count:,} {kind}" for kind, count in audit[name].items()))
            )

    def copies(kind: str) -> list[str]:
        groups = (group for group in audit["duplicates"] if group[kind])
        return [", ".join(map("{} (grade {})".format, group["files"], group["grades"])) for group in groups]

    findings = {
        "Missing photos": audit["missing"],
        "Unreadable photos": [f"{photo['file']}: {photo['reason']}" for photo in audit["unreadable"]],
        "Photos that are not listed": audit["unlisted"],
        "Groups of duplicates": copies("files"),
        "Groups of duplicates with conflicting grades": copies("conflicting"),
        "Groups of duplicates that cross splits": copies("across_splits"),
        "Patients that cross splits": audit["patients_across_splits"],
        "Groups that cross splits": [", ".join(files) for files in audit["groups_across_splits"]],
    }
    for title, found in findings.items():
        print(f"{title}: {len(found):,}")
        for example in found[:_EXAMPLES]:
            print(" ", options.printable(example))
        if len(found) > _EXAMPLES:
            print("  ... (--json lists them all)")
