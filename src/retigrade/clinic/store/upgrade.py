"""Bring a new or earlier store to today's schema, in one transaction: a kill leaves it as it was."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from retigrade.clinic.store.database import Database
from retigrade.clinic.store.filing import copies_of, file_photo, mark_conflicts, regroup
from retigrade.clinic.store.intake import add_photo, within
from retigrade.clinic.store.photos import findings_as_json, photo_path
from retigrade.datasets.acquisition import acquire
from retigrade.errors import RetigradeError
from retigrade.grades import FIRST_SEVERE_GRADE
from retigrade.grading.findings import Findings
from retigrade.progress import log, track
from retigrade.screening.result import PROBABILITY_COLUMNS

SCHEMA_VERSION = 3
_OLD_TABLES = ("reviews", "photos", "batches")


def upgrade(database: Database, pattern: re.Pattern[str] | None) -> None:
    """Raise RetigradeError for a store of a later release."""
    (version,) = database.column("PRAGMA user_version")
    if version > SCHEMA_VERSION:
        raise RetigradeError(f"{database.folder}: written by a later Retigrade (schema {version}); upgrade to open it")
    schema = Path(__file__).with_name("schema.sql").read_text(encoding="utf-8")
    if version == 0:
        with database.transaction(schema):
            pass
    elif version < SCHEMA_VERSION:
        log.info("Upgrading the store in %s", database.folder)
        renames = "".join(f"ALTER TABLE {table} RENAME TO old_{table};" for table in _OLD_TABLES)
        with database.transaction(f"{renames} DROP INDEX reviews_by_photo; {schema}"):
            _take_over(database, pattern)


def _take_over(database: Database, pattern: re.Pattern[str] | None) -> None:
    """Schemas 1 and 2 held batches, photos and reviews. 2 added `urgent`, `laser_scars` and `outlines`."""
    database.all("INSERT INTO batches (id, name, created, deleted) SELECT id, name, created, deleted FROM old_batches")
    photos = database.column("SELECT id FROM old_photos")
    for photo in track(photos, len(photos), "Upgrading"):
        (row,) = database.all(
            "SELECT old_photos.*, created FROM old_photos JOIN batches ON batches.id = batch WHERE old_photos.id = ?",
            photo,
        )
        _take_over_photo(database, dict(row), pattern)
    for review in map(dict, database.all("SELECT * FROM old_reviews")):
        database.insert("reviews", **{"urgent": (review["grade"] or 0) >= FIRST_SEVERE_GRADE} | review)
    # A review said nothing of oedema, so what the model suspected stood.
    for photo, findings in database.all("SELECT id, findings FROM photos WHERE id IN (SELECT photo FROM reviews)"):
        if json.loads(findings).get("oedema"):
            database.all("UPDATE reviews SET oedema = 1 WHERE photo = ?", photo)
    for table in _OLD_TABLES:
        database.all(f"DROP TABLE old_{table}")
    for photo in database.column(
        "SELECT min(id) FROM photos GROUP BY coalesce(instance_uid, sha256) HAVING count(*) > 1"
    ):
        mark_conflicts(database, copies_of(database, photo))
    regroup(database, database.column("SELECT DISTINCT dossier FROM photos"))
    database.all("UPDATE visits SET revision = 0")  # they are no news to an archive


def _take_over_photo(database: Database, old: dict[str, Any], pattern: re.Pattern[str] | None) -> None:
    result, time = json.loads(old["result"]), old["created"]
    known = acquire(photo_path(database.folder, old["batch"], old["sha256"]), old["file"], pattern=pattern)
    photo = add_photo(
        database,
        known,
        **{name: old[name] for name in ("id", "batch", "sha256", "file")},
        received=time,
        graded=time,
        model=result["model"],
        findings=findings_as_json(_findings(result, old.get("laser_scars"))),
        picture=old["aspect"] and old["sha256"],
    )
    file_photo(database, photo, within(known, old["batch"], None, time), set_aside=known.header.is_document)
    database.insert("overlays", photo=photo, outlines=old.get("outlines", "{}"), heat_map=old["heat_map"])


def _findings(result: dict[str, Any], laser_scars: int | None) -> Findings:
    """A result row holds some findings only in its `reason`."""
    reason = result["reason"] or ""
    same = (
        "status",
        "grade",
        "quality",
        "urgent",
        "p_urgent",
        "oedema",
        "p_oedema",
        "p_other_disease",
        "eye_seen",
        "view",
    )
    found = Findings(**{name: result[name] for name in same if name in result})
    if found.status != "graded":
        disease = re.search(r"in a photo that cannot be graded \((.*?)\)(;|$)", reason)
        return replace(found, fault=disease[1] if disease else reason, plain_disease=result["action"] == "refer")
    found = replace(
        found,
        probabilities=tuple(result[name] for name in PROBABILITY_COLUMNS),
        laser_scars=None if laser_scars is None else bool(laser_scars),
        eye_is_plain="but it looks like a" in reason,
        shows_macula=found.view and found.p_oedema is not None,
    )
    if threshold := re.search(r"reaches the threshold of (\d+)%", reason):  # both figures were rounded
        return replace(found, referral_threshold=min(int(threshold[1]) / 100, found.p_refer or 0))
    return found
