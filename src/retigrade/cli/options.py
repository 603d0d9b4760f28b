"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from retigrade.datasets.records import TableOptions
from retigrade.errors import RetigradeError

_TABLES = "Label tables"

DataPaths = Annotated[
    list[Path], typer.Argument(metavar="DATA...", help="Label tables, or folders with one subfolder per grade.")
]
ModelFolder = Annotated[Path | None, typer.Option(metavar="DIR", help="A model folder, instead of the built-in model.")]
ModelOut = Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write. Private files go in DIR.run.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the model, or a different run, in --out.")]
GateOn = Annotated[bool, typer.Option(help="Refuse pictures that cannot be graded safely.")]
ImageColumn = Annotated[str | None, typer.Option(help="The column that names the photos.", rich_help_panel=_TABLES)]
GradeColumn = Annotated[str | None, typer.Option(help="The column of grades.", rich_help_panel=_TABLES)]
PatientColumn = Annotated[str | None, typer.Option(help="The column of patients.", rich_help_panel=_TABLES)]
EyeColumn = Annotated[str | None, typer.Option(help="The column of eyes.", rich_help_panel=_TABLES)]
Sheet = Annotated[str | None, typer.Option(help="The workbook's sheet.", rich_help_panel=_TABLES)]
GradeMap = Annotated[
    str | None,
    typer.Option(help="Another scale's meaning, as in R0=0,R1=1,R2=3,R3=4,U=ungradable.", rich_help_panel=_TABLES),
]


def table_options(context: typer.Context) -> TableOptions:
    """Gather the options above from the running command."""
    given = {name: context.params.get(name) for name in TableOptions.__dataclass_fields__}
    if text := given["grade_map"]:
        given["grade_map"] = pairs(text.split(","), "--grade-map")
    return TableOptions(**given)


def pairs(texts: list[str], option: str) -> dict[str, str]:
    if wrong := [text for text in texts if "=" not in text]:
        raise RetigradeError(f"{option}: expected NAME=VALUE, found {wrong[0]!r}")
    return {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in texts)}


def printable(text: str) -> str:
    """Keep a file's name from steering the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
