"""Each of a model's thresholds reaches the decision."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from samples import RETINA

from retigrade import Grader
from retigrade.grading.signs import Anatomy
from retigrade.screening.visits import group_visits


def with_thresholds(grader, referral=None, gate=True, **changed):
    manifest, calibration = grader.model.manifest, grader.model.manifest.calibration
    update = {"thresholds": calibration.thresholds | changed}
    update |= {} if referral is None else {"referral_threshold": referral}
    manifest = manifest.model_copy(update={"calibration": calibration.model_copy(update=update)})
    return Grader(replace(grader.model, manifest=manifest), gate)


@pytest.mark.parametrize(
    ("name", "reason"),
    [("referral", "reaches the threshold"), ("urgent", "severe"), ("oedema", "oedema"), ("laser_scars", "laser")],
)
def test_an_eye_is_referred_just_where_it_reaches_a_threshold(grader, name, reason):
    found = grader.grade(RETINA)
    strength = found.p_refer if name == "referral" else found.strengths[name]
    reached, missed = (with_thresholds(grader, **{name: at}).grade(RETINA) for at in (strength, strength + 1e-6))
    assert (reached.action, reached.urgent, missed.action) == ("refer", name == "urgent", "routine")
    assert reason in reached.reason


def test_a_severe_grade_is_urgent_whatever_the_threshold(grader, severe_photos):
    results = list(with_thresholds(grader, urgent=1).grade_many(severe_photos))
    assert {result.urgent for result in results if result.grade >= 3} == {True}


def test_a_field_that_lacks_the_macula_clears_no_eye_and_says_nothing_of_oedema(grader):
    around_disc = cv2.resize(np.asarray(Image.open(RETINA))[350:950, :600], (600, 600))
    field = cv2.circle(np.zeros((600, 600, 1), np.uint8), (300, 300), 295, 1, -1)
    result = grader.grade(around_disc * field, name="7_left")
    assert (result.grade, result.shows_macula, result.oedema, result.p_oedema) == (0, False, None, None)
    assert group_visits([result])[0].left.action == "retake"


@pytest.mark.parametrize(
    ("column", "logit", "is_plain"),
    [(30, 2, True), (30, -1, True), (30, -3, False), (8, 2, True), (8, 0.5, False), (8, -3, False)],
)
def test_only_disease_explains_a_faint_fovea_and_one_off_the_centre_must_be_plainer(column, logit, is_plain):
    maps = np.full((2, 60, 60), -9.0)
    maps[0, 30, column + 20], maps[1, 30, column] = 2, logit
    anatomy = Anatomy.of(maps, 0.15)
    assert anatomy.shows_macula(is_diseased=False) == is_plain
    assert anatomy.shows_macula(is_diseased=True)
