"""Options that several commands share."""

import re
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from retigrade.datasets.records import TableOptions
from retigrade.errors import RetigradeError

Command = Callable[..., None]

DataPaths = Annotated[
    list[Path], typer.Argument(metavar="DATA", help="Label tables, or folders with one subfolder per grade.")
]
ModelFolder = Annotated[Path | None, typer.Option(metavar="DIR", help="A model folder, instead of the built-in model.")]
ModelOut = Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write. Private files go in DIR.run.")]
RecipeName = Annotated[str | None, typer.Option(metavar="NAME|FILE", help="A recipe's name, or a TOML file.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe value.")]
FromModel = Annotated[Path | None, typer.Option("--from", metavar="MODEL", help="Start from a model, or built-in.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the model, or a different run, in --out.")]
GateOn = Annotated[bool, typer.Option(help="Refuse pictures that cannot be graded safely.")]

_NAME_PATTERN_HELP = "How photos are named: a regular expression with the named groups patient, eye and visit."
NamePattern = Annotated[str | None, typer.Option(metavar="REGEX", help=_NAME_PATTERN_HELP)]

_TABLE_HELP = {
    "image_column": "The column that names the photos, or one for each eye: LEFT,RIGHT.",
    "grade_column": "The column of grades, or one for each eye: LEFT,RIGHT.",
    "patient_column": "The column of patients.",
    "eye_column": "The column of eyes.",
    "visit_column": "The column of visits or dates.",
    "sheet": "The workbook's sheet.",
    "grade_map": "Another scale's meaning, as in R0=0,R1=1,R2=3,R3=4,U=ungradable.",
    "eye_map": "What the eye column's own codes mean, as in 1=right,2=left.",
    "encoding": "Of a text table that is not UTF-8, such as cp1252.",
    "name_pattern": _NAME_PATTERN_HELP,
}
_METAVARS = {"name_pattern": "REGEX"}


def reads_tables(with_grades: bool = True) -> Callable[[Command], Command]:
    """Show a command's `table` parameter as one option for each of its fields."""
    helps = {name: text for name, text in _TABLE_HELP.items() if with_grades or "grade" not in name}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathering(**given: Any) -> None:
            fields = {name: given.pop(name) for name in helps}
            for name in ("grade_map", "eye_map"):
                if fields.get(name):
                    fields[name] = pairs(fields[name].split(","), f"--{name.replace('_', '-')}")
            command(table=TableOptions(**fields), **given)

        parameters = [parameter for name, parameter in signature(command).parameters.items() if name != "table"]
        for name, text in helps.items():
            option = Annotated[
                str | None, typer.Option(help=text, metavar=_METAVARS.get(name), rich_help_panel="Tables")
            ]
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=option))
        gathering.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return gathering

    return decorate


def pairs(texts: list[str], option: str) -> dict[str, str]:
    """Read an option's NAME=VALUE texts. Raises RetigradeError for one with no `=`."""
    if wrong := [text for text in texts if "=" not in text]:
        raise RetigradeError(f"{option}: expected NAME=VALUE, found {wrong[0]!r}")
    return {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in texts)}


def printable(text: str) -> str:
    """Keep a file's name from steering the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
