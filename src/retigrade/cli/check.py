"""`retigrade check`."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

import retigrade
from retigrade.cli import options
from retigrade.datasets.records import TableOptions, TableReading
from retigrade.grades import GRADE_LABELS
from retigrade.progress import counted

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
        print("\n".join(map(options.printable, (*_counts(audit), *_faults(audit)))))
    raise typer.Exit(1 if audit["missing"] or audit["unreadable"] else 0)


def _counts(audit: dict[str, Any]) -> Iterator[str]:
    for table in audit["tables"]:
        yield TableReading(**table).name
        yield from (f"  {role}: {heading}" for role, heading in table["columns"].items())
    patients = f" of {counted(audit['patients'], 'patient')}" if audit["patients"] else ""
    yield counted(audit["photos"], "photo") + patients
    for grade, count in enumerate(audit["grades"]):
        yield f"  {count:7,}  {grade} {GRADE_LABELS[grade]}"
    if audit["no_grade"]:
        yield f"  {audit['no_grade']:7,}  no grade, or ungradable"
    if audit["no_patient"]:
        which = f" for {counted(audit['no_patient'], 'photo')}" if audit["patients"] else ""
        yield (
            f"No patients are known{which}, so one person's photos may lie on both sides of a split. "
            "Give them with a patient column or --name-pattern."
        )
    for title, name in (("Also labelled", "findings"), ("Sources", "sources"), ("Splits", "splits")):
        if audit[name]:
            yield f"{title}: " + ", ".join(f"{count:,} {kind}" for kind, count in audit[name].items())


def _faults(audit: dict[str, Any]) -> Iterator[str]:
    def copies(kind: str) -> list[str]:
        groups = (group for group in audit["duplicates"] if group[kind])
        return [
            ", ".join(map("{} (grade {})".format, group["files"], group["grades"], strict=True)) for group in groups
        ]

    crossing = "Known patients that cross splits" if audit["no_patient"] else "Patients that cross splits"
    faults = {
        "Missing photos": audit["missing"],
        "Unreadable photos": [f"{photo['file']}: {photo['reason']}" for photo in audit["unreadable"]],
        "Photos that are not listed": audit["unlisted"],
        "Groups of duplicates": copies("files"),
        "Groups of duplicates with conflicting grades": copies("conflicting"),
        "Groups of duplicates that cross splits": copies("across_splits"),
        "Groups that cross splits": [", ".join(files) for files in audit["groups_across_splits"]],
    } | ({crossing: audit["patients_across_splits"]} if audit["patients"] else {})
    for title, found in faults.items():
        yield f"{title}: {len(found):,}"
        yield from (f"  {example}" for example in found[:_EXAMPLES])
        if len(found) > _EXAMPLES:
            yield "  ... (--json lists them all)"
    if not audit["patients"]:
        yield "Patients that cross splits: unknown"
