"""The reports that bring a patient's record up to date with a visit."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace

from retigrade.clinic.dicom.report import Statement, write_report
from retigrade.clinic.dicom.subject import Earlier, is_same_patient, subject_of
from retigrade.clinic.store import NotStoredError, Store, StoredVisit


@dataclass(frozen=True)
class Update:
    """New reports, in the order to send them, and what is to be remembered of the last."""

    reports: list[tuple[Statement, bytes]]
    latest: Earlier | None
    #: The patient's id, where the archive may know someone else by it.
    held: str | None = None


def update_for(store: Store, stored: StoredVisit | None, latest: Earlier | None) -> Update:
    """What to send after `latest`. `stored` is None for a visit that corrections have emptied."""
    basis = _basis(stored) if stored else {}
    if stored and latest and any(_is_deleted(store, photo) for photo in latest.basis.keys() - basis.keys()):
        # Tidying the store is no finding: what is left of a visit must not replace the result on all of it.
        if basis.items() <= latest.basis.items():
            return Update([], latest)
        latest = None
    subject = subject_of(stored, latest) if stored else None
    statements = [Statement.of(stored, subject)] if stored and subject else []
    if latest and not (subject and is_same_patient(latest.subject, subject)):
        statements.insert(0, Statement.withdrawing(latest))
    reports = []
    for statement in statements:
        if not latest or statement.digest != latest.digest:
            replaces = latest if latest and is_same_patient(latest.subject, statement.subject) else None
            file, latest = write_report(statement, replaces)
            reports.append((statement, file))
    held = stored.visit.patient if stored and not subject else None
    return Update(reports, latest and replace(latest, basis=basis), held)


def heir_of(store: Store, latest: Earlier) -> int | None:
    """The visit that an emptied one's photos are in now, if it is the same patient's, as when a date is corrected."""
    for photo in latest.basis:
        with suppress(NotStoredError):
            stored = store.photo(int(photo))
            if not stored.set_aside and stored.acquisition.patient == latest.subject["PatientID"]:
                return stored.visit
    return None


def _basis(stored: StoredVisit) -> dict[str, str]:
    states = {photo.id: (photo.acquisition.as_json(), len(photo.reviews)) for photo in stored.photos + stored.strays}
    return {str(photo): hashlib.sha256(json.dumps(state).encode()).hexdigest()[:16] for photo, state in states.items()}


def _is_deleted(store: Store, photo: str) -> bool:
    try:
        store.photo(int(photo))
    except NotStoredError:
        return True
    return False
