"""All that has happened to a visit."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from retigrade.clinic.store.database import Database
from retigrade.clinic.store.photos import acquisition_from
from retigrade.clinic.store.visits import StoredVisit

Event = dict[str, Any]


def history_of(database: Database, visit: StoredVisit) -> list[Event]:
    """Latest first. Each event has a `kind` (arrival, grading, review or correction), a `time` and a `file`."""
    events: list[Event] = []
    for photo in visit.photos:
        (batch,) = database.column("SELECT name FROM batches WHERE id = ?", photo.batch)
        found = {name: getattr(photo.model, name) for name in ("model", "grade", "oedema", "action")}
        happened = [
            {"kind": "arrival", "time": photo.received, "batch": batch},
            {"kind": "grading", "time": photo.graded, "urgent": photo.model.decision.urgent, **found},
            *({"kind": "review", "reviewer_key": review.reviewer_key, **asdict(review)} for review in photo.reviews),
        ]
        events += [event | {"file": photo.file, "eye": photo.acquisition.eye} for event in happened]
    for row in database.all(
        """SELECT corrections.*, file FROM corrections CROSS JOIN photos ON photos.id = photo
           WHERE corrections.visit = ?1
           OR photo IN (SELECT id FROM photos WHERE dossier = ?2 AND visit = ?1) ORDER BY corrections.id""",
        visit.id,
        visit.photos[0].dossier,
    ):
        event = {name: row[name] for name in ("file", "reviewer", "set_aside")}
        event |= {"kind": "correction", "time": datetime.fromisoformat(row["time"])}
        events.append(event | {"before": _filing(row["old"]), "after": _filing(row["new"])})
    return sorted(events, key=lambda event: event["time"])[::-1]


def _filing(acquisition: str) -> dict[str, str | None]:
    known = acquisition_from(acquisition)
    return {"patient": known.patient, "eye": known.eye, "visit": known.visit}
