"""What earlier releases wrote must still open. The samples beside this file never change."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from samples import RETINA, drawn_eye

from retigrade import Grader
from retigrade.models.folder import BUILT_IN_FOLDER, checksum, load_model
from retigrade.photos.prepare import prepare
from retigrade.photos.read import open_picture
from retigrade.training.networks.network import saved_network
from retigrade.web.store import DATABASE_FILE, Store

HERE = Path(__file__).parent


def test_a_manifest_of_format_1(tmp_path):
    """Today's networks stand in for that release's, which are too large to keep."""
    folder = shutil.copytree(BUILT_IN_FOLDER, tmp_path / "model")
    manifest = json.loads((HERE / "manifest-1.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"checksums": load_model().manifest.checksums}))
    grader = Grader.load(folder)
    assert grader.model.manifest.calibration.referral_threshold == 0.3
    assert grader.grade(RETINA).status == "graded"
    assert saved_network(grader.model).backbone.num_classes == 5


def test_a_manifest_of_format_2(tmp_path):
    manifest = json.loads((HERE / "manifest-2.json").read_text())
    for name in manifest["ensemble"]["weights"]:
        shutil.copytree(BUILT_IN_FOLDER, tmp_path / "members" / name)
    checksums = {
        name: checksum((tmp_path / name).read_bytes()) for name in manifest["checksums"] if (tmp_path / name).exists()
    }
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | {"checksums": checksums}))
    grader = Grader.load(tmp_path)
    assert grader.model.manifest.weights == pytest.approx([0.7, 0.3])
    assert list(grader.grade(RETINA).members) == ["builtin", "teacher"]


def test_the_preparation_that_format_1_names():
    pixels = prepare(open_picture(drawn_eye(0, 2)[12:-12]), 64).pixels
    assert pixels[..., 1].reshape(2, 32, 2, 32).mean(axis=(1, 3)).ravel() == pytest.approx(
        [67.3, 90.1, 63.7, 72.8], abs=0.5
    )


def test_a_review_database_of_schema_1(tmp_path):
    with closing(sqlite3.connect(tmp_path / DATABASE_FILE)) as database:
        database.executescript((HERE / "reviews-1.sql").read_text())
    store = Store(tmp_path)
    (listed,) = store.worklist()
    photo = store.photo(listed["id"])
    assert (listed["file"], listed["grade"], listed["action"], photo["result"]["grade"]) == (
        "10_left.jpg",
        3,
        "refer",
        0,
    )
    assert [review["reviewer"] for review in photo["reviews"]] == ["Grader 2", "Grader 1"]
    assert photo["path"].parent == tmp_path / "photos/1"
