import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from samples import RETINA, drawn_eye, encoded, run, save_data_set

import retigrade
from retigrade.datasets.load import load_data
from retigrade.errors import ModelError, RetigradeError
from retigrade.evaluation.ensembling import ReferralAim, save_ensemble, score_members
from retigrade.evaluation.weights import search_weights, weight_grid
from retigrade.grading.probabilities import combine
from retigrade.models.folder import load_model
from retigrade.models.record import Record
from retigrade.photos import jpeg

FOUR = np.array([[0.6, 0.1, 0.3, 0, 0], [0.5, 0.1, 0.4, 0, 0], [0.1, 0, 0.9, 0, 0], [0.2, 0.1, 0.7, 0, 0]])


def test_the_weighted_mean_by_hand():
    probabilities, grade = combine(FOUR, [0.7, 0.1, 0.1, 0.1], "mean", "most_likely")
    assert (probabilities.tolist(), grade) == (pytest.approx([0.5, 0.09, 0.41, 0, 0]), 0)


def test_the_vote_by_hand():
    assert combine(FOUR[:3], [1 / 3] * 3, "mean", "most_likely")[1] == 2
    assert combine(FOUR[:3], [1 / 3] * 3, "vote", "most_likely")[1] == 0
    assert combine(FOUR, [0.25] * 4, "vote", "most_likely")[1] == 2  # a tie goes to the likelier grade
    assert combine(FOUR[:, ::-1], [0.25] * 4, "vote", "most_likely")[1] == 2


def test_the_grid_holds_the_papers_weights_and_stays_small():
    assert np.isclose(weight_grid(4), [0.1, 0.1, 0.4, 0.4]).all(axis=1).any()
    for members in range(2, 17):
        grid = weight_grid(members)
        assert len(grid) <= 4000
        assert (grid.min() > 0, grid.sum(axis=1)) == (True, pytest.approx(1))


@pytest.mark.parametrize(("aim", "first"), [("score", 0.1), ("accuracy", 0.9)])
def test_the_search_follows_its_aim(aim, first):
    # The first is barely right on every photo; the second is sure of each, and wrong on one.
    truth, cautious = np.array([0] * 30), [0.56, 0.44, 0, 0, 0]
    bold = [[1, 0, 0, 0, 0]] * 29 + [[0, 1, 0, 0, 0]]
    assert search_weights(np.array([[cautious] * 30, bold]), truth, "most_likely", aim)[0] == pytest.approx(first)


@pytest.fixture(scope="module")
def joined(tiny_model, drawn_table, tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "joined"
    done = run("ensemble", tiny_model, "built-in", "--tune-on", drawn_table, "--out", out)
    assert done.returncode == 0, done.stderr
    return out


def test_models_of_two_sizes_join_without_seeing_training_or_test_photos(joined, tiny_model):
    manifest = load_model(joined).manifest
    assert manifest.ensemble.weights["tiny"] > manifest.ensemble.weights["built-in"]
    assert manifest.calibration.photos == load_model(tiny_model).manifest.calibration.photos
    assert "non-commercial" in manifest.terms


def test_an_ensemble_gives_its_members_weighted_mean_from_one_decoding(joined, monkeypatch):
    photo, decodings, decode = encoded(drawn_eye(900, 2, size=1400), "JPEG"), [], jpeg.simplejpeg.decode_jpeg
    monkeypatch.setattr(jpeg.simplejpeg, "decode_jpeg", lambda *a, **k: decodings.append(1) or decode(*a, **k))
    grader = retigrade.Grader.load(joined, gate=False)
    result, manifest = grader.grade(photo), grader.model.manifest
    assert len(decodings) == 1
    alone = [retigrade.Grader(member, gate=False).grade(photo).probabilities for member in grader.model.networks]
    assert np.array(list(result.members.values())) == pytest.approx(np.array(alone), abs=0.03)
    sharpened = (manifest.weights @ np.array(list(result.members.values()))) ** (1 / manifest.calibration.temperature)
    assert result.probabilities == pytest.approx(sharpened / sharpened.sum())


def test_an_ensemble_keeps_the_gate_and_the_heat_map(joined):
    grader = retigrade.Grader.load(joined)
    assert grader.grade(RETINA.with_name("astronaut.png")).status == "ungradable"
    assert grader.grade(RETINA, explain=True).heat_map.shape == (15, 15)


def test_an_ensembles_embedding_is_its_members_end_to_end(joined):
    grader = retigrade.Grader.load(joined)
    each = [retigrade.Grader(member).grade(RETINA, embed=True).embedding for member in grader.model.networks]
    embedding = grader.grade(RETINA, embed=True).embedding
    assert np.corrcoef(embedding, np.concatenate(each))[0, 1] > 0.99  # one decoding serves all, so pixels differ


def test_an_ensemble_can_vote_be_recalibrated_and_be_replaced(joined, drawn_table, tmp_path):
    stored = Path(__file__).parents[1] / "stored/model-2"
    done = retigrade.ensemble([joined, stored], tmp_path / "four", tune_on=drawn_table, combination="vote")
    assert list(done.weights.values()) == pytest.approx([1 / 4] * 4)
    ungated = shutil.copytree(joined, tmp_path / "ungated")  # drawn eyes do not pass the built-in gate
    manifest = json.loads((ungated / "manifest.json").read_text())
    manifest["gate"]["threshold"] = manifest["calibration"]["thresholds"]["landmarks"] = 0
    (ungated / "manifest.json").write_text(json.dumps(manifest))
    retigrade.calibrate(save_data_set(tmp_path / "new", 60, 500), tmp_path / "four", model=ungated, overwrite=True)
    assert load_model(tmp_path / "four").files == load_model(joined).files
    assert not (tmp_path / "four/members/vit").exists()


def test_a_recipes_ensemble_takes_its_threshold_from_the_named_source(tmp_path):
    members = load_model(Path(__file__).parents[1] / "stored/model-2").members
    photos = load_data(save_data_set(tmp_path, 80, first_seed=500)).photos
    # One site's grade 2 is labelled 1, so its threshold for that specificity is far higher than the other's.
    photos = [
        replace(p, grade=1 if (p.cells["site"], p.grade) == ("B", 2) else p.grade).with_source(p.cells["site"])
        for p in photos
    ]
    scored, aim = score_members(members, photos), ReferralAim(highest_threshold=1, specificity=0.75, source="B")
    save_ensemble(tmp_path / "m", members, scored, Record(), "mean", "score", aim)
    grader = retigrade.Grader.load(tmp_path / "m", gate=False)
    others = [grader.grade(photo.path).p_refer for photo in photos if photo.source == "B" and photo.grade < 2]
    assert np.mean(np.array(others) < grader.model.manifest.calibration.referral_threshold) == 0.75


def test_one_network_is_no_ensemble(tiny_model, drawn_table, tmp_path):
    with pytest.raises(RetigradeError, match="2 to 16 different networks, found 1"):
        retigrade.ensemble([tiny_model, tiny_model], tmp_path / "model", tune_on=drawn_table)


def test_a_swapped_member_or_one_outside_the_folder_is_refused(joined, tmp_path):
    folder = shutil.copytree(joined, tmp_path / "model")
    shutil.copytree(folder / "members/built-in", folder / "members/tiny", dirs_exist_ok=True)
    with pytest.raises(ModelError, match="checksum"):
        load_model(folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["ensemble"]["weights"]["../.."] = 1
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ModelError, match=r"ensemble\.weights"):
        load_model(folder)
