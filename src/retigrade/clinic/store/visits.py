"""A dossier's photos -> its visits, with who decided each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Literal

from retigrade.clinic.store.database import Database
from retigrade.clinic.store.photos import CONFLICT, StoredPhoto, load_photos
from retigrade.clinic.store.reviews import Review
from retigrade.datasets.acquisition import Acquisition
from retigrade.screening.visits import Visit, group_visits

ReviewState = Literal["unreviewed", "partly_reviewed", "reviewed", "disputed"]

_POINTING_TO_DOSSIER = """id IN (
    SELECT pointing.photo FROM photos
    CROSS JOIN addresses AS own ON own.photo = photos.id AND own.answers
    CROSS JOIN addresses AS pointing ON pointing.address = own.address AND pointing.answers = 0
    WHERE dossier = ?1
) AND dossier != ?1"""


@dataclass(frozen=True)
class StoredVisit:
    """One patient on one day, or one photo that has no patient."""

    #: On each photo's final findings.
    visit: Visit
    #: Its own, in order of arrival.
    photos: tuple[StoredPhoto, ...]
    #: Photos from elsewhere that may be this patient's.
    strays: tuple[StoredPhoto, ...]
    #: It stays the same while photos come and go.
    id: int = 0
    revision: int = 0
    #: Photos under this patient's id that are not graded yet.
    waiting: int = 0

    @cached_property
    def opinions(self) -> list[Review]:
        """The reviews that count, oldest first."""
        return sorted((opinion for photo in self.photos for opinion in photo.opinions), key=lambda review: review.id)

    @property
    def reviewers(self) -> tuple[str, ...]:
        """Everyone whose review counts."""
        return tuple({review.reviewer_key: review.reviewer for review in self.opinions}.values())

    @property
    def disputed(self) -> bool:
        """Whether graders disagree on any photo. The most cautious of them stands meanwhile."""
        return any(photo.disputed for photo in self.photos)

    @cached_property
    def state(self) -> ReviewState:
        """How far people have checked it."""
        if self.disputed:
            return "disputed"
        if not self.opinions:
            return "unreviewed"
        return "reviewed" if all(photo.opinions for photo in self.photos if photo.is_viewable) else "partly_reviewed"

    @property
    def checked_by(self) -> tuple[str, ...]:
        """The reviewers, once every picture is reviewed and no disagreement is left."""
        return self.reviewers if self.state == "reviewed" else ()

    @property
    def checked_at(self) -> datetime | None:
        """The time of the last review, once `checked_by` names anyone."""
        return self.opinions[-1].time if self.checked_by else None

    @property
    def acquisition(self) -> Acquisition:
        """That of the photo that says most about the patient."""
        known = (photo.acquisition for photo in self.photos)
        return max(known, key=lambda one: (not one.is_only_named, bool(one.header.patient_name)))


def visits_of(database: Database, dossier: str) -> list[StoredVisit]:
    """Group a dossier's photos afresh. The visits have no `id` yet."""
    own = load_photos(database, "dossier = ?", dossier)
    if not own:
        return []
    results = [photo.final for photo in own]
    if own[0].set_aside:
        results = [replace(own[0].final, acquisition=Acquisition(eye=own[0].acquisition.eye))]
    others = load_photos(database, _POINTING_TO_DOSSIER, dossier)
    results += [photo.final for photo in others]
    stored = {id(result): photo for result, photo in zip(results, own + others, strict=True)}

    def photos_of(found: Sequence[object]) -> tuple[StoredPhoto, ...]:
        return tuple(sorted((stored[id(result)] for result in found), key=lambda photo: photo.id))

    visits = [StoredVisit(visit, photos_of(visit.photos), photos_of(visit.strays)) for visit in group_visits(results)]
    return [_with_conflict_told(visit) for visit in visits if visit.photos[0].dossier == dossier]


def _with_conflict_told(stored: StoredVisit) -> StoredVisit:
    """A referral gives only the signs of disease as its reasons."""
    decision = stored.visit.decision
    if decision.action != "refer" or not any(photo.in_conflict for photo in stored.photos):
        return stored
    told = replace(decision, reasons=(*decision.reasons, CONFLICT))
    return replace(stored, visit=replace(stored.visit, decision=told))
