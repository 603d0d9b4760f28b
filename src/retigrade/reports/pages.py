"""What all HTML pages share."""

import base64
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from retigrade.grades import GRADE_LABELS
from retigrade.reports.outlines import LESION_LABELS, SIDE


def render(template: str, **values: Any) -> str:
    """Fill one of the templates; every value is escaped."""
    return _environment().get_template(template).render(values)


def is_our_page(file: Path) -> bool:
    """Whether a file begins as every release's pages do."""
    with file.open("rb") as page:
        start = page.read(400)
    return start.startswith(b"<!doctype html>") and b"<title>Retigrade: " in start


def data_url(media_type: str, contents: bytes) -> str:
    """An address that holds the file itself, so that a page needs no others."""
    return f"data:{media_type};base64,{base64.b64encode(contents).decode()}"


def figure(value: float | None) -> str:
    """To three places, or in words where it is None."""
    return "not defined" if value is None else f"{value:.3f}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = figure
    environment.globals |= {"grade_labels": GRADE_LABELS, "lesion_labels": LESION_LABELS, "outline_side": SIDE}
    return environment
