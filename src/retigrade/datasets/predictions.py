"""A table of some tool's predictions -> what it says of each photo."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from retigrade.datasets.columns import Row, Table, open_table
from retigrade.datasets.headings import PROBABILITY_ROLES, VAGUE_GRADE_NAMES
from retigrade.datasets.locate import PhotoIndex
from retigrade.datasets.records import TableOptions
from retigrade.datasets.rivals import question_photo_column
from retigrade.datasets.scales import Grade, icdr_grade
from retigrade.datasets.values import is_blank, key, parse_yes_or_no
from retigrade.errors import DataError
from retigrade.grades import FIRST_REFERABLE_GRADE
from retigrade.progress import log

# Five probabilities that were rounded to two places.
_MOST_ROUNDING = 0.03


@dataclass(frozen=True, slots=True)
class Prediction:
    """None for what the tool does not say. A photo that it could not grade has at most `refer`."""

    grade: int | None = None
    probabilities: tuple[float, ...] | None = None
    #: Higher for referable disease, on any scale.
    score: float | None = None
    refer: bool | None = None


def read_predictions(path: Path, photos: Sequence[Path], encoding: str | None = None) -> dict[Path, Prediction]:
    """For those of `photos` that the table names. Raises DataError where a cell is unclear, or it names none."""
    table = _without_labels(open_table(path, TableOptions(encoding=encoding), needs="prediction"))
    if 0 < len(table.layouts[0].roles.keys() & PROBABILITY_ROLES) < len(PROBABILITY_ROLES):
        raise DataError(f"{table.reading.name}: expected a probability for each grade, from p0 to p4, found only some")
    log.info("Reading %s", table.reading)
    known = {os.path.abspath(photo): photo for photo in photos}
    root = Path(os.path.commonpath([os.path.dirname(photo) for photo in known]))
    index = PhotoIndex(photos, root, {row.photo_name for row in table.rows})
    question_photo_column(table, index)
    predictions: dict[Path, Prediction] = {}
    for row in table.rows:
        # Tools write paths from where they were run.
        own_files = (known.get(os.path.abspath(os.path.join(start, row.photo_name))) for start in (path.parent, ""))
        with row.errors_named():
            photo = next(filter(None, own_files), None) or index.find(row.photo_name)
        if photo and predictions.setdefault(photo, prediction := _prediction(row)) != prediction:
            raise row.error(f"expected one prediction for {photo}, found a second")
    if not predictions:
        raise DataError(f"{table.reading.name}: expected rows that name the data's photos, found none that does")
    return predictions


def _without_labels(table: Table) -> Table:
    """Beside a tool's scores, a column such as `label` or `referable` usually holds the truth."""
    roles = table.layouts[0].roles
    has_scores = not roles.keys().isdisjoint(("score", *PROBABILITY_ROLES))
    doubtful = ("referable", *VAGUE_GRADE_NAMES) if has_scores else ("referable",) if "prediction" in roles else ()
    layouts = [
        replace(layout, roles={r: at for r, at in layout.roles.items() if key(layout.headings[at]) not in doubtful})
        for layout in table.layouts
    ]
    return replace(table, layouts=layouts)


def _prediction(row: Row) -> Prediction:
    grade, probabilities = row.read("prediction", _parse_grade), _probabilities(row)
    score, refer = row.read("score", _parse_number), row.read("refer", partial(parse_yes_or_no, column="refer"))
    if "prediction" in row.layout.roles and not isinstance(grade, int):
        return Prediction(refer=refer or None)
    if probabilities:
        grade = probabilities.index(max(probabilities)) if grade is None else grade
        score = sum(probabilities[FIRST_REFERABLE_GRADE:]) if score is None else score
    if not isinstance(grade, int):
        return Prediction(score=score, refer=refer)
    return Prediction(grade, probabilities, score, grade >= FIRST_REFERABLE_GRADE if refer is None else refer)


def _probabilities(row: Row) -> tuple[float, ...] | None:
    values = [row.read(role, _parse_number) for role in PROBABILITY_ROLES]
    if not (given := tuple(value for value in values if value is not None)):
        return None
    if len(given) < len(values) or min(given) < 0 or abs(sum(given) - 1) > _MOST_ROUNDING:
        raise row.error(f"expected five probabilities that add up to 1, found {[row[r] for r in PROBABILITY_ROLES]}")
    return given


def _parse_grade(text: str) -> Grade:
    try:
        return icdr_grade(text)
    except ValueError:
        raise ValueError(
            f"expected an ICDR grade from 0 to 4, found {text!r}. Head a column of scores `score`"
        ) from None


def _parse_number(text: str) -> float | None:
    if is_blank(text):
        return None
    try:
        number = float(text.removeprefix("'").removesuffix("%").replace(",", ".")) / (100 if "%" in text else 1)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"expected a number, found {text!r}")
    return number
