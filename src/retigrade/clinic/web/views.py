"""What the page shows of visits and photos. A masked reviewer is sent no answer but their own."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from retigrade.clinic.store import Store, StoredPhoto
from retigrade.clinic.store.history import history_of
from retigrade.clinic.store.lists import Summary
from retigrade.clinic.store.reviews import reviewer_key
from retigrade.errors import UnreadablePhotoError
from retigrade.grades import EYES
from retigrade.photos.prepare import prepare
from retigrade.photos.read import open_picture
from retigrade.reports.pages import data_url
from retigrade.screening.result import Result

View = dict[str, Any]

_WHOLE_PHOTO = (0, 0, 1, 1)


@dataclass(frozen=True)
class Reader:
    """Who looks at the page."""

    reviewer: str = ""
    masked: bool = False

    def has_answered(self, visit: Summary) -> bool:
        """For every picture in the visit: one eye's answers would give the other's away."""
        return not visit["viewable"] or reviewer_key(self.reviewer) in visit["answered_by"]

    def may_see(self, visit: Summary) -> bool:
        """The model's and other graders' answers."""
        return not self.masked or self.has_answered(visit)


def row_view(visit: Summary, reader: Reader) -> View:
    """A visit's line in a list."""
    plain = ("id", "patient", "patient_name", "birth_date", "source", "visit", "files", "viewable", "in_conflict")
    row = {name: visit[name] for name in plain} | {"answered": reader.has_answered(visit), "reviewers": []}
    if not reader.may_see(visit):
        return row
    eyes = {eye: {part: visit[f"{eye}_{part}"] for part in ("status", "grade")} for eye in EYES}
    return row | eyes | {name: visit[name] for name in ("action", "urgent", "reason", "review", "reviewers")}


def visit_view(store: Store, visit: int, reader: Reader) -> View:
    """A visit with its photos, its history, and the same patient's other visits."""
    with store.database.lock:
        stored, visits = store.visit(visit), store.lists.of_same_patient(visit)
        history = history_of(store.database, stored)
    summary = next(one for one in visits if one["id"] == visit)
    may_see, own = reader.may_see(summary), reviewer_key(reader.reviewer)
    if not may_see:
        history = [event for event in history if "action" not in event or event.get("reviewer_key") == own]
    return row_view(summary, reader) | {
        "waiting": stored.waiting,
        "visits": [row_view(one, reader) for one in visits],
        "photos": [
            _photo_view(store, photo, own, may_see and (photo in stored.photos or not reader.masked))
            | {"is_stray": photo not in stored.photos}
            for photo in (*stored.photos, *stored.strays)
        ],
        "history": history,
    }


def _photo_view(store: Store, photo: StoredPhoto, own: str, may_see: bool) -> View:
    box, outlines, heat_map = store.overlays(photo.id)
    mine = [review for review in photo.reviews if review.reviewer_key == own]
    twins = store.copies(photo.id) if photo.in_conflict else []
    view = {
        **{name: getattr(photo, name) for name in ("id", "file", "is_viewable", "set_aside")},
        **{name: getattr(photo.acquisition, name) for name in ("patient", "eye", "visit", "is_only_named")},
        "box": json.loads(box) if box else _field_of_view(photo),
        "twins": [
            {"visit": twin.visit, "patient": twin.acquisition.patient}
            for twin in twins
            if twin.in_conflict and twin.visit != photo.visit
        ],
        "mine": asdict(mine[-1]) if mine else None,
        "last_review": max((review.id for review in (photo.reviews if may_see else mine)), default=0),
        "opinions": [],
    }
    if not may_see:
        return view
    model = {name: getattr(photo.model, name) for name in ("probabilities", "p_refer", "p_oedema", "reason")}
    model |= {"outlines": json.loads(outlines), "heat_map": heat_map and data_url("image/png", heat_map)}
    return view | {
        "model": _finding_view(photo.model) | model,
        "final": _finding_view(photo.reviewed),
        "opinions": [asdict(review) for review in photo.opinions],
        "disputed": photo.disputed,
    }


def _finding_view(result: Result) -> View:
    return {"grade": result.grade, "oedema": result.oedema, "action": result.action, "urgent": result.decision.urgent}


def _field_of_view(photo: StoredPhoto) -> tuple[float, ...]:
    try:
        prepared = prepare(open_picture(photo.path), 256)
    except UnreadablePhotoError:
        return _WHOLE_PHOTO
    return prepared.box if prepared else _WHOLE_PHOTO
