"""A visit in one line: for the table of visits, and for the worklist."""

from dataclasses import dataclass
from typing import Any

from retigrade.clinic.store.visits import ReviewState, StoredVisit
from retigrade.grades import Action
from retigrade.photos.header import as_date
from retigrade.screening.result import eye_cells


@dataclass(frozen=True)
class VisitRow:
    """One patient on one day. A photo with no known patient has a row of its own."""

    id: int
    patient: str | None
    patient_name: str | None
    birth_date: str | None
    source: str | None
    visit: str | None
    action: Action
    urgent: bool
    reason: str | None
    decided_by: str
    decided_at: str
    review: ReviewState
    left_status: str
    left_action: Action
    left_grade: int | None
    left_oedema: bool | None
    right_status: str
    right_action: Action
    right_grade: int | None
    right_oedema: bool | None
    photos: int
    photos_waiting: int
    files: str
    model: str


def summary_of(stored: StoredVisit) -> dict[str, Any]:
    """The fields of a VisitRow that change only with the visit, and what else the worklist shows."""
    visit, known, photos = stored.visit, stored.acquisition, stored.photos
    viewable = [photo for photo in photos if photo.is_viewable]
    by_model = not stored.opinions or not all(photo.opinions for photo in viewable)
    times = [photo.graded for photo in photos] + [review.time for review in stored.opinions]
    answered = [{review.reviewer_key for review in photo.reviews} for photo in viewable]
    name = known.header.patient_name
    return {
        "patient": visit.patient,
        "patient_name": name and " ".join(name.replace("^", " ").replace("=", " ").split()),
        "birth_date": as_date(known.header.birth_date) or known.header.birth_date,
        "source": known.folder if known.is_only_named else known.source or known.header.issuer,
        "visit": visit.name,
        "action": visit.decision.action,
        "urgent": visit.decision.urgent,
        "reason": visit.decision.reason,
        "decided_by": "; ".join(("model",) * by_model + stored.reviewers),
        "decided_at": max(times).isoformat(timespec="seconds"),
        "review": stored.state,
        **eye_cells(visit.left, visit.right),
        "photos": len(photos),
        "files": "; ".join(photo.file for photo in photos),
        "model": "; ".join(dict.fromkeys(photo.model.model for photo in photos)),
        "reviewers": stored.reviewers,
        "answered_by": sorted(set.intersection(*answered)) if answered else [],
        "viewable": [photo.id for photo in viewable],
        "in_conflict": any(photo.in_conflict for photo in photos),
    }
