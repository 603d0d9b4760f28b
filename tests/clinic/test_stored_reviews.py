"""What each release wrote must open whole. The stores in stored/ never change.

Each was made through its commit's own server. The real photos are left out, so only their rows are there.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from clinic.store_samples import add, rows

from retigrade.clinic.store import DATABASE_FILE, Store
from retigrade.clinic.store.summary import summary_of
from retigrade.clinic.web.views import Reader, visit_view

STORED = Path(__file__).with_name("stored")
KILLED_LATE = """
import os, sys, pathlib
from retigrade.clinic.store import Store, upgrade
def regroup(database, dossiers):
    real(database, dossiers)
    database.all("CREATE TABLE large AS SELECT zeroblob(9000000)")  # as in a large store, changes reach the file
    os.kill(os.getpid(), 9)
real, upgrade.regroup = upgrade.regroup, regroup
Store(pathlib.Path(sys.argv[1]))
"""


def tables_of(folder):
    with closing(sqlite3.connect(folder / DATABASE_FILE)) as database:
        database.row_factory = sqlite3.Row
        return [[dict(row) for row in database.execute(f"SELECT * FROM {name}")] for name in ("photos", "reviews")]


def check_whole(folder, old_photos, old_reviews):
    with Store(folder) as store:
        for old in old_photos:
            photo, result = store.photo(old["id"]), json.loads(old["result"])
            assert {name: photo.model.as_row()[name] for name in result} == pytest.approx(result, abs=2e-4)
            assert photo.path == folder / f"photos/{old['batch']}/{old['sha256']}"
            assert store.overlays(photo.id)[1:] == (old.get("outlines", "{}"), old["heat_map"])
            assert [(r.grade, r.action, r.reviewer, r.time.isoformat()) for r in photo.reviews] == [
                (r["grade"], r["action"], r["reviewer"], r["time"]) for r in old_reviews if r["photo"] == photo.id
            ]
            assert photo.final.action == (photo.reviews[-1].action if photo.reviews else old["action"])
        assert [batch["name"] for batch in store.batches.newest_first()] == ["north", "south", "north"]
        assert sum(len(visit_view(store, row["id"], Reader())["photos"]) for row in rows(store)) == len(old_photos)
        assert store.changes(0) == []
        return {(row["source"], row["patient"]): row for row in rows(store)}


@pytest.mark.parametrize("commit", ["339d08f", "f9699e2", "75bf738"])
def test_an_earlier_store_opens_with_every_photo_and_review(commit, tmp_path):
    folder = shutil.copytree(STORED / commit, tmp_path / "store")
    old = tables_of(folder)
    visits = check_whole(folder, *old)
    assert check_whole(folder, *old) == visits
    healthy = "retake" if commit == "75bf738" else "routine"  # that model saw that one photo misses the macula
    assert {key: (row["action"], row["decided_by"]) for key, row in visits.items()} == {
        ("Batch 1/north", "10"): (healthy, "Grader 1"),
        ("Batch 1/north", "11"): ("refer", "Grader 1"),
        ("Batch 1/north", "12"): ("retake", "model"),
        (None, "D55"): ("retake", "Grader 2"),
        ("Batch 3/south", "10"): ("refer" if commit == "75bf738" else "retake", "Grader 1"),
        ("Batch 3/south", "13"): ("refer", "Grader 1; Grader 2"),
        (None, None): ("retake", "Grader 1"),
        ("Batch 4/north", "10"): (healthy, "model"),
    }
    assert (visits[None, "D55"]["visit"], visits["Batch 3/south", "13"]["review"]) == ("2026-11-03", "disputed")
    with Store(folder) as store:
        added = store.photo(add(store, "1_left.jpg"))
        assert [change.visit for change in store.changes(0)] == [added.visit]


def test_an_upgrade_that_is_killed_loses_nothing(tmp_path):
    folder = shutil.copytree(STORED / "f9699e2", tmp_path / "store")
    old, before = tables_of(folder), (folder / DATABASE_FILE).read_bytes()
    assert subprocess.run([sys.executable, "-c", KILLED_LATE, folder], check=False).returncode == -9
    assert (folder / DATABASE_FILE).read_bytes() != before
    assert tables_of(shutil.copytree(folder, tmp_path / "as the old release sees it")) == old
    check_whole(folder, *old)


def test_a_store_of_schema_3_gives_the_visits_that_it_gave(tmp_path):
    """It holds a dispute, an arbitration, a correction, a conflict, a photo set aside and one that waits."""
    with Store(shutil.copytree(STORED / "schema-3", tmp_path / "store")) as store:
        for row, gave in zip(rows(store), json.loads((STORED / "schema-3.json").read_text()), strict=True):
            afresh = row | summary_of(store.visit(row["id"]))
            assert {name: row[name] for name in gave} == gave
            assert all(afresh[name] == gave[name] for name in gave if name != "reason")
        aside = store.lists.top("aside", 9)
        histories = [visit_view(store, row["id"], Reader())["history"] for row in rows(store) + aside]
        kinds = Counter(event["kind"] for history in histories for event in history)
        assert kinds == {"arrival": 11, "grading": 11, "review": 6, "correction": 2}
        assert store.next_waiting().path.read_bytes().startswith(b"\x89PNG")
        # New photos still find the old.
        assert not store.accept(b"cut short", "12_left.jpg", "Camera").is_new
        add(store, "north/10 extra.jpg", 3, batch=1)
        assert [row["action"] for row in rows(store) if row["patient"] == "10"] == ["refer"]
