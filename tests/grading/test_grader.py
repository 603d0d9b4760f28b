from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from samples import RETINA, SKIMAGE_DATA, encoded

from retigrade import Grader, RetigradeError
from retigrade.grading.findings import Findings
from retigrade.grading.gate import anatomy_fault, is_replaceable
from retigrade.grading.probabilities import choose_grade
from retigrade.training.networks.network import as_batch, saved_network

OTHER_PICTURES = sorted(path for path in SKIMAGE_DATA.iterdir() if path.suffix in (".png", ".jpg") and path != RETINA)


def test_a_healthy_eye_is_routine_from_every_kind_of_source(grader):
    image = Image.open(RETINA)
    results = list(grader.grade_many([RETINA, str(RETINA), RETINA.read_bytes(), image, np.asarray(image)]))
    assert {(result.grade, result.action) for result in results} == {(0, "routine")}
    assert results[0] == grader.grade(RETINA)
    assert sum(results[0].probabilities) == pytest.approx(1)


def test_results_stream_before_the_input_ends(grader):
    taken = []
    endless = (taken.append(1) or b"" for _ in iter(int, 1))
    assert next(grader.grade_many(endless)).status == "unreadable"
    assert len(taken) < 2000


@pytest.mark.parametrize("path", OTHER_PICTURES, ids=lambda path: path.name)
def test_other_pictures_get_no_grade(grader, path):
    result = grader.grade(path)
    assert (result.status, result.action, result.grade, result.refer) == ("ungradable", "retake", None, None)


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda p: p * 0, "blank"),
        (lambda p: p * 0 + 128, "blank"),
        (lambda p: p // 20, "too dark"),
        (lambda p: np.where(p[..., :1] > 24, 228 + p // 10, p), "washed out"),
        (lambda p: cv2.GaussianBlur(p, (0, 0), 16), "blurred"),
        (lambda p: p[:300], "much of the field is missing"),
        (lambda p: p[::10, ::10], "too small"),
        (lambda p: p[..., 1], "not in colour"),
        (lambda p: p[..., ::-1], "not a colour fundus"),
        (lambda p: p[..., [0, 2, 1]], "not a colour fundus"),
        (lambda p: np.where(np.arange(800)[:, None] > 690, np.uint8(230), p // 24) * (p[..., :1] > 24), "too dark"),
        (lambda p: np.random.default_rng(0).integers(0, 256, p.shape, np.uint8), "not a colour fundus"),
    ],
)
def test_spoiled_photos_are_refused_with_advice(grader, retina, spoil, advice):
    result = grader.grade(encoded(np.ascontiguousarray(spoil(retina))))
    assert result.status == "ungradable"
    assert advice in result.reason


def test_a_model_trained_without_quality_labels_keeps_the_built_in_gate(tiny_model, grader):
    own = Grader.load(tiny_model)
    assert own.grade(SKIMAGE_DATA / "chelsea.png").status == "ungradable"
    assert own.grade(RETINA).quality == pytest.approx(grader.grade(RETINA).quality, abs=1e-4)
    assert Grader.load(tiny_model, gate=False).grade(SKIMAGE_DATA / "chelsea.png").status == "graded"


def test_an_embedding_is_the_networks_pooled_features_even_of_a_refused_picture(grader):
    eye, cat = grader.grade_many([RETINA, SKIMAGE_DATA / "chelsea.png"], explain=True, embed=True)
    network = saved_network(grader.model)
    for result in (eye, cat):
        features, _ = network.trunk(as_batch(torch.tensor(result.prepared.pixels[None])))
        assert result.embedding == pytest.approx(features[0].mean((1, 2)).detach().numpy(), abs=0.03)
    assert (cat.status, grader.grade(RETINA).embedding) == ("ungradable", None)


def test_a_model_that_has_no_embedding_says_so():
    with pytest.raises(RetigradeError, match="gives no embedding"):
        Grader.load(Path(__file__).parents[1] / "stored/model-1").grade(RETINA, embed=True)


def test_the_two_grade_rules():
    chances = np.array([[0.4, 0, 0.3, 0.3, 0], [0, 0.5, 0.5, 0, 0]])
    assert choose_grade(chances, "median").tolist() == [2, 2]
    assert choose_grade(chances, "most_likely")[0] == 0


def test_camera_files(grader, real_data):
    results = list(grader.grade_many(real_data / "camera"))
    assert len(results) == 34
    assert "too dark" in grader.grade(real_data / "camera/6834_left.jpeg").reason
    graded = [result for result in results if result.status == "graded"]
    assert len(graded) >= 29
    for result in graded:
        assert result.refer or result.grade < 2
        assert result.reason or result.grade >= 2 or not result.refer


def test_the_built_in_model_finds_its_way_around_the_eye(grader):
    photo = np.asarray(Image.open(RETINA))
    left, right = grader.grade(photo, name="7_left"), grader.grade(photo[:, ::-1], name="7_left")
    assert (left.eye_seen, left.view, left.oedema, left.urgent, left.reason) == ("left", "macula", False, False, None)
    assert (*left.disc, *left.fovea) == pytest.approx((0.16, 0.46, 0.5, 0.5), abs=0.03)
    assert (right.eye, right.eye_seen, right.action) == ("left", "right", "routine")
    assert "named left, but it looks like a right eye" in right.reason


def test_a_view_with_neither_disc_nor_macula_is_a_retake(grader):
    corner = cv2.resize(np.asarray(Image.open(RETINA))[870:1330, 560:1020], (600, 600))
    field = cv2.circle(np.zeros((600, 600, 1), np.uint8), (300, 300), 295, 1, -1)
    assert grader.grade(corner * field).action == "retake"


@pytest.mark.parametrize(
    ("disc", "fovea", "quality", "fault"),
    [
        ((0.2, 0.5), None, 0.6, None),
        (None, (0.5, 0.5), 0.99, None),
        (None, (0.5, 0.5), 0.9, "no_disc"),
        (None, None, 1, "off_target"),
    ],
)
def test_without_a_disc_only_a_clear_macula_passes(disc, fovea, quality, fault):
    assert anatomy_fault(Findings(status="graded", view="other", disc=disc, fovea=fovea, quality=quality)) == fault


def test_a_retake_may_replace_a_poor_photo_only_if_it_shows_no_disease(grader, retina):
    assert grader.grade(cv2.GaussianBlur(retina, (0, 0), 12)).replaceable
    assert not grader.grade(np.hstack([retina, retina])).replaceable
    lesions = {"strengths": {"haemorrhages": 0.9}, "status": "graded"}
    likely, unlikely = (Findings(probabilities=(1 - p, 0, p, 0, 0), **lesions) for p in (0.6, 0.3))
    assert [is_replaceable(found, "dark", {"haemorrhages": 0.8}) for found in (likely, unlikely)] == [False, True]


def test_a_poor_photo_with_plain_disease_is_referred(grader, severe_photos):
    def hazy(path):
        photo = np.asarray(Image.open(path))
        return cv2.GaussianBlur(photo, (0, 0), 3) // 7

    photos = list(map(hazy, severe_photos))
    pairs = zip(grader.grade_many(photos), Grader.load(gate=False).grade_many(photos), strict=True)
    referred = [result for result, ungated in pairs if result.status == "ungradable" and ungated.p_refer >= 0.9]
    assert len(referred) > 3
    assert {(result.grade, result.refer) for result in referred} == {(None, True)}
    assert not any("not a colour fundus" in result.reason for result in referred)
