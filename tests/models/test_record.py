import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from retigrade.datasets.acquisition import Acquisition
from retigrade.datasets.records import LabelledPhoto
from retigrade.evaluation.overlap import caveats_for
from retigrade.models.folder import BUILT_IN_FOLDER, load_model
from retigrade.models.record import PUBLIC_RECORD, Record, load_record

BITS = np.random.default_rng(0).integers(256, size=(9, 128), dtype=np.uint8)


def photo(patient=None, source=None, group=None):
    return LabelledPhoto(Path("a.png"), 0, group=group, acquisition=Acquisition(patient=patient, source=source))


def bits_of(recorded):
    return np.stack([np.frombuffer(bytes.fromhex(each.fingerprint), np.uint8) for each in recorded])


@pytest.mark.parametrize(
    ("trained", "new", "split"),
    [
        (photo("00417"), photo("417"), "train"),
        (photo("P7", "North"), photo("p7", "north"), "train"),
        (photo("7", "north"), photo("7"), "train"),
        (photo(group="family 1"), photo("8", group="family 1"), "train"),
        (photo("7", "north"), photo("7", "south"), None),
        (photo("7"), photo(group="7"), None),
        (photo(), photo(), None),
    ],
)
def test_a_new_photo_of_a_training_patient_is_known(trained, new, split):
    record = Record().extended([trained], ["train"], BITS[:1])
    assert record.splits_of([new], BITS[1:2]) == [split] == [record.fill_splits([new], BITS[1:2])[0].split]


def test_naming_a_source_tells_namesakes_apart_and_the_figure_says_so():
    record, outside = Record().extended([photo("7")], ["train"], BITS[:1]), [photo("7", "south")]
    assert record.splits_of(outside, BITS[1:2]) == [None]
    assert "taken as other people's" in caveats_for(outside, record)[0]
    assert record.splits_of(outside * 2, BITS[:2]) == ["train", "train"]  # the copy shows that it is the same site


def test_a_test_photo_is_spoilt_by_another_runs_patient_but_not_by_a_namesake_in_its_own():
    own = Record().extended([photo("1"), photo("1")], ["train", "test"], BITS[:2])
    other = Record().extended([photo("1")], ["train"], BITS[2:3])
    assert own.splits_of([photo("1")], BITS[1:2]) == ["test"]
    assert Record.union([own, other]).splits_of([photo("1")], BITS[1:2]) == ["train"]


def test_a_public_id_counts_only_where_the_data_shows_that_it_is_that_sets():
    record = load_record(load_model())
    first, *_, last = (each for each in record.photos if (each.source, each.split) == ("eyepacs", "train"))
    assert record.splits_of([photo(last.patient)], BITS[:1]) == [None]
    assert record.splits_of([photo(last.patient, "EyePACS")], BITS[:1]) == ["train"]
    fingerprints = np.vstack([bits_of([first]), BITS[:2]])
    photos = [photo(first.patient), photo(last.patient), photo(last.patient, "my clinic")]
    assert record.splits_of(photos, fingerprints) == ["train", "train", None]


def test_the_built_in_models_held_out_photos_may_serve_as_a_users_data():
    record = load_record(load_model())
    train, test = ([each for each in record.photos if each.split == split][:2] for split in ("train", "test"))
    for recorded, expected in ((test, [None] * 2), (train + test, ["train", "train", "test", "test"])):
        assert [p.split for p in record.fill_splits([photo()] * len(recorded), bits_of(recorded))] == expected


def test_the_public_record_is_of_the_built_in_weights_wherever_they_lie(tmp_path):
    model = load_model(shutil.copytree(BUILT_IN_FOLDER, tmp_path / "copy"))
    record = load_record(model)
    assert record.extent == "whole", "run python -m retigrade.models.public_record"
    graded = sum(model.manifest.training["photos_by_grade"]["train"])
    assert graded <= sum(each.split == "train" for each in record.photos) < 1.1 * graded
    assert "/" not in (PUBLIC_RECORD / "photos.csv").read_text()


def test_a_record_of_format_1_loads_and_admits_that_it_knows_no_patients(tmp_path):
    model = load_model(shutil.copytree(Path(__file__).parents[1] / "stored/model-3", tmp_path / "m"))
    photos = [{"file": "a.png", "split": "train", "fingerprint": BITS[0].tobytes().hex()}]
    written = {"format": 1, "weights": model.manifest.weights_checksum, "extent": "whole", "photos": photos}
    (tmp_path / "m.run").mkdir()
    (tmp_path / "m.run/record.json").write_text(json.dumps(written))
    record = load_record(model)
    assert record.splits_of([photo("1"), photo("2")], BITS[:2]) == ["train", None]
    assert "1 training photo" in caveats_for([photo("2")], record)[0]
