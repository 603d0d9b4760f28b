"""Keep the visits in step with the photos. Call all of this inside a transaction."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from retigrade.clinic.store import lists
from retigrade.clinic.store.database import Database, now
from retigrade.clinic.store.photos import acquisition_from
from retigrade.clinic.store.summary import summary_of
from retigrade.clinic.store.visits import StoredVisit, visits_of
from retigrade.datasets.acquisition import Acquisition
from retigrade.datasets.patients import answers_to, identify_patients, points_to


def file_photo(database: Database, photo: int, known: Acquisition, set_aside: bool = False) -> None:
    """Record whose a photo is. `regroup` then puts it in a visit."""
    dossier = f"patient {known.patient_key}" if known.patient else f"photo {photo}"
    database.update(
        "photos",
        photo,
        acquisition=json.dumps(known.as_json()),
        dossier=f"aside {photo}" if set_aside else dossier,
        set_aside=set_aside,
        in_conflict=False,
        visit=None,
    )
    database.all("DELETE FROM addresses WHERE photo = ?", photo)
    if set_aside:
        return
    for answers, addresses in ((True, answers_to(known) if known.patient else ()), (False, points_to(known))):
        for address in set(addresses):
            database.all("INSERT INTO addresses VALUES (?, ?, ?)", json.dumps(address), answers, photo)


def dossiers_touched(database: Database, photo: int) -> set[str]:
    """The photo's own, and those of the patients whose it may be."""
    return set(
        database.column(
            """SELECT dossier FROM photos WHERE id = ?1 UNION SELECT dossier FROM addresses AS pointing
               CROSS JOIN addresses AS answering ON answering.address = pointing.address AND answering.answers = 1
               CROSS JOIN photos ON photos.id = answering.photo WHERE pointing.photo = ?1 AND pointing.answers = 0""",
            photo,
        )
    )


def copies_of(database: Database, photo: int) -> list[int]:
    """The photos that are the same as this one, which is among them unless it is set aside or shows nothing."""
    return database.column(
        """SELECT copy.id FROM photos AS one CROSS JOIN photos AS copy
           ON copy.sha256 = one.sha256 OR copy.picture = one.picture OR copy.instance_uid = one.instance_uid
           WHERE one.id = ? AND +copy.picture IS NOT NULL AND NOT copy.set_aside""",
        photo,
    )


def mark_conflicts(database: Database, copies: Sequence[int]) -> set[str]:
    """Note whether these copies of one photo are under several patients. Return the dossiers that this changes."""
    rows = [
        row
        for copy in copies
        for row in database.all("SELECT id, acquisition, in_conflict FROM photos WHERE id = ?", copy)
    ]
    # One folder that was added twice holds one set of patients.
    patients = identify_patients([replace(acquisition_from(row["acquisition"]), folder="") for row in rows])
    are_several, touched = len(set(patients) - {None}) > 1, set()
    for row, patient in zip(rows, patients, strict=True):
        if row["in_conflict"] != (in_conflict := are_several and patient is not None):
            database.update("photos", row["id"], in_conflict=in_conflict)
            touched |= dossiers_touched(database, row["id"])
    return touched


def regroup(database: Database, dossiers: Iterable[str], if_gone: Literal["emptied", "deleted"] = "emptied") -> None:
    """Work out these dossiers' visits afresh. Each that differs from before takes the next revision."""
    for dossier in sorted(dossiers):
        before = database.all("SELECT id, key, digest FROM visits WHERE dossier = ?", dossier)
        digests = {row["id"]: row["digest"] for row in before}
        visits = visits_of(database, dossier)
        people = identify_patients([visit.acquisition for visit in visits])
        for visit, person, known in zip(visits, people, _ids(visits, {r["key"]: r["id"] for r in before}), strict=True):
            visit_id = known or database.insert("visits", state="open", dossier=dossier)
            database.update("visits", visit_id, key=visit.visit.key, person=person)
            _save(database, visit_id, visit, digests.pop(visit_id, None))
        for visit_id in (visit_id for visit_id, digest in digests.items() if digest):
            _revise(database, visit_id, state=if_gone, summary=None, digest=None)
            if if_gone == "deleted":
                forget_patient(database, visit_id)


def forget_patient(database: Database, visit: int) -> None:
    """Leave no trace of whose a visit was, if it has no photos."""
    database.all("UPDATE visits SET dossier = NULL, key = NULL, person = NULL WHERE id = ? AND digest IS NULL", visit)


def _ids(visits: Sequence[StoredVisit], by_key: dict[str | None, int]) -> list[int | None]:
    """A visit keeps its id by its key or else, as when a late photo adds the patient's name, by its photos."""
    ids = [by_key.get(visit.visit.key) for visit in visits]
    for at, visit in enumerate(visits):
        ids[at] = ids[at] or next((photo.visit for photo in visit.photos if photo.visit not in (None, *ids)), None)
    return ids


def _save(database: Database, visit_id: int, visit: StoredVisit, old_digest: str | None) -> None:
    for photo in visit.photos:
        if photo.visit != visit_id:
            database.update("photos", photo.id, visit=visit_id)
    summary = summary_of(visit)
    sources = [(p.id, p.acquisition, p.corrected, len(p.reviews)) for p in (*visit.photos, *visit.strays)]
    digest = hashlib.sha256(ascii((summary, sources)).encode()).hexdigest()
    if digest != old_digest:
        state = "aside" if visit.photos[0].set_aside else "open"
        _revise(database, visit_id, state=state, summary=json.dumps(summary), digest=digest)
        lists.enter(database, visit_id, visit, summary)


def _revise(database: Database, visit: int, **cells: object) -> None:
    lists.leave(database, visit)
    (revision,) = database.column("SELECT max(revision) + 1 FROM visits")
    database.update("visits", visit, revision=revision, changed=now(), **cells)
