"""The worklists and the search: what is in them, and reading them at a cost that the store's size does not change."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any, Literal, get_args

from retigrade.clinic.store.database import Database, marks
from retigrade.clinic.store.visits import StoredVisit
from retigrade.datasets.names import id_key
from retigrade.grades import GRADE_COUNT

ListName = Literal["unreviewed", "once", "disputed", "unplaced", "refer", "retake", "all", "aside"]
Summary = dict[str, Any]

_AT_A_TIME = 500
_WAITING = "SELECT count(*) FROM photos WHERE photos.dossier = visits.dossier AND graded IS NULL"
_LAST_CHARACTER = "\U0010ffff"


def enter(database: Database, visit: int, stored: StoredVisit, summary: Summary) -> None:
    """Put a visit in its lists, and in the search."""
    rank, grade, chance = stored.visit.urgency
    urgency = f"{rank + 1}{GRADE_COUNT + grade}{1 + chance:.4f}"
    for name in _lists_of(stored):
        for batch in {0, *(photo.batch for photo in stored.photos)}:
            database.all("INSERT INTO listed VALUES (?, ?, ?, ?, ?)", name, batch, urgency, visit, stored.photos[-1].id)
    known_as = summary["patient"] or PurePosixPath(summary["files"]).name
    for term in set(_terms(f"{known_as} {summary['patient_name'] or ''}")):
        database.all("INSERT INTO search_terms VALUES (?, ?)", term, visit)


def leave(database: Database, visit: int) -> None:
    """Take a visit out of every list, and out of the search."""
    for table in ("listed", "search_terms"):
        database.all(f"DELETE FROM {table} WHERE visit = ?", visit)


def _lists_of(stored: StoredVisit) -> list[ListName]:
    photos, action = stored.photos, stored.visit.decision.action
    if photos[0].set_aside:
        return ["aside"]
    belongs: dict[ListName, bool] = {
        "unreviewed": any(photo.is_viewable and not photo.opinions for photo in photos),
        "once": len(stored.checked_by) == 1 and not any(review.arbitrates for review in stored.opinions),
        "disputed": stored.disputed,
        "unplaced": not stored.visit.patient or any(photo.in_conflict or not photo.acquisition.eye for photo in photos),
        "refer": action == "refer",
        "retake": action == "retake",
        "all": True,
    }
    return [name for name in belongs if belongs[name]]


def _terms(text: str) -> list[str]:
    """Its words, without case, accents or leading zeros."""
    plain = "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    return [id_key(word) for word in re.findall(r"[^\W_]+", plain)]


def _latest_first(visits: Iterable[Summary]) -> list[Summary]:
    return sorted(visits, key=lambda summary: (summary["visit"] or "", summary["id"]), reverse=True)


class Lists:
    """Each visit is read as its summary, with its `id` and the `photos_waiting` to be graded under its patient's id."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def sizes(self, batch: int | None = None) -> dict[str, int]:
        """How many visits each list holds."""
        found = self._database.all("SELECT list, size FROM list_sizes WHERE batch = ?", batch or 0)
        return dict.fromkeys(get_args(ListName), 0) | dict(map(tuple, found))

    def top(self, name: ListName, limit: int, batch: int | None = None, newest_first: bool = False) -> list[Summary]:
        """The first visits of a list: the most urgent, unless `newest_first`."""
        order = "newest_photo DESC" if newest_first else "urgency, visit"
        listed = "listed CROSS JOIN visits ON visits.id = visit WHERE list = ? AND batch = ?"
        return self._read(f"{listed} ORDER BY {order} LIMIT ?", name, batch or 0, limit)

    def search(self, text: str, limit: int) -> list[Summary]:
        """Visits with a word in the patient's id or name that begins with each word of `text`."""
        if not (words := sorted(set(_terms(text)), key=len, reverse=True)):
            return []
        also = " AND EXISTS (SELECT 1 FROM search_terms WHERE visit = first.visit AND term BETWEEN ? AND ?)"
        found = self._read(
            f"""search_terms AS first CROSS JOIN visits ON visits.id = visit
                WHERE term BETWEEN ? AND ? {also * (len(words) - 1)} ORDER BY term, visit DESC LIMIT ?""",
            *(bound for word in words for bound in (word, word + _LAST_CHARACTER)),
            limit,
        )
        places = {summary["patient"]: at for at, summary in enumerate(found)}
        once_each = {summary["id"]: summary for summary in found}.values()
        return sorted(_latest_first(once_each), key=lambda summary: places[summary["patient"]])

    def these(self, visits: Collection[int]) -> list[Summary]:
        """Those of the visits that still have photos."""
        return self._read(f"visits WHERE id IN ({marks(visits)}) AND summary IS NOT NULL", *visits)

    def of_same_patient(self, visit: int) -> list[Summary]:
        """This visit and the patient's others, latest first."""
        found = self._read(
            """visits WHERE (dossier, person) IS (SELECT dossier, person FROM visits WHERE id = ?)
               AND summary IS NOT NULL""",
            visit,
        )
        return _latest_first(found)

    def every_visit(self) -> Iterator[list[Summary]]:
        """In order of arrival, some at a time, so that other work goes on between."""
        last = 0
        while some := self._read("visits WHERE id > ? AND state = 'open' ORDER BY id LIMIT ?", last, _AT_A_TIME):
            last = some[-1]["id"]
            yield some

    def _read(self, source: str, *values: object) -> list[Summary]:
        rows = self._database.all(f"SELECT visits.id, summary, ({_WAITING}) FROM {source}", *values)
        return [{"id": visit, **json.loads(summary), "photos_waiting": waiting} for visit, summary, waiting in rows]
