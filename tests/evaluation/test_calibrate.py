import shutil
from pathlib import Path

import pytest
from marked_samples import save_marked_set
from samples import run, save_data_set

import retigrade
from retigrade.errors import RetigradeError
from retigrade.models.folder import load_model
from retigrade.models.record import Record, load_record
from retigrade.models.saving import save_model

STORED = Path(__file__).parents[1] / "stored"


def files_in(model, split):
    return {photo.file for photo in load_record(load_model(model)).photos if photo.split == split}


def with_threshold(folder, threshold):
    model = load_model(STORED / "model-1")
    calibration = model.manifest.calibration.model_copy(update={"referral_threshold": threshold})
    save_model(folder, model.manifest.model_copy(update={"calibration": calibration}), model.files, Record())
    return folder


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    return save_data_set(tmp_path_factory.mktemp("clinic"), 80, first_seed=500)


def test_keeps_a_test_part_and_prints_before_and_after(clinic, tmp_path):
    done = run("calibrate", clinic, "--model", with_threshold(tmp_path / "m", 0.02), "--out", tmp_path / "new")
    assert done.returncode == 0, done.stderr
    fitted, test = (files_in(tmp_path / "new", split) for split in ("val", "test"))
    assert (len(test), fitted & test) == (20, set())
    for title in ("Before", "After"):
        assert f"{title}, on the test part: 20 photos" in done.stdout
    # Under 40 referable photos cannot show that a looser threshold is safe.
    assert load_model(tmp_path / "new").manifest.calibration.referral_threshold <= 0.02
    metrics = retigrade.evaluate(clinic, tmp_path / "report", model=tmp_path / "new", split="test")
    assert f"kappa {metrics.kappa:.3f}" in done.stdout.partition("After")[2]

    again = retigrade.calibrate(clinic, tmp_path / "again", model=tmp_path / "new")
    assert (files_in(tmp_path / "again", "val"), again.after.photos) == (fitted, 20)
    kept = "".join(line for line in clinic.open() if line.startswith(("image", *(Path(file).name for file in test))))
    clinic.with_name("test.csv").write_text(kept)
    with pytest.raises(RetigradeError, match="found 0 and 0"):
        retigrade.calibrate(clinic.with_name("test.csv"), tmp_path / "no", model=tmp_path / "new")
    assert not list(tmp_path.glob("no*"))


def test_tightens_on_any_photos_and_says_what_is_unknown(clinic, tmp_path):
    model = shutil.copytree(with_threshold(tmp_path / "m", 0.99), tmp_path / "shared")
    done = retigrade.calibrate(clinic, tmp_path / "new", model=model)
    assert done.calibration.referral_threshold <= 0.5
    assert "training set is unknown" in done.caveats[0]


def test_refits_each_threshold_and_loosens_on_evidence(tmp_path):
    graded = save_marked_set(tmp_path / "clinic", 330, first_seed=500)[0]
    graded.write_text(graded.read_text().replace("train", "val"))
    model = load_model(STORED / "model-3")
    strict = dict.fromkeys(("urgent", "oedema", "hard_exudates"), 0.001) | {"landmarks": 0}
    calibration = model.manifest.calibration.model_copy(update={"referral_threshold": 0.001, "thresholds": strict})
    save_model(tmp_path / "m", model.manifest.model_copy(update={"calibration": calibration}), model.files, Record())
    done = retigrade.calibrate(graded, tmp_path / "fitted", model=tmp_path / "m")
    assert min(done.calibration.thresholds[name] for name in ("urgent", "oedema", "hard_exudates")) > 0.01
    assert done.after.referable.specificity > done.before.referable.specificity
    assert min(done.after.referable.sensitivity, done.after.outputs["oedema"]["sensitivity"]) > 0.85
