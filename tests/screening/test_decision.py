import pytest

from retigrade import Result
from retigrade.grading.findings import Findings
from retigrade.screening.decision import Decision, decide


def graded(grade=0, **more):
    return Findings(status="graded", grade=grade, **more)


BLURRED = Findings(status="ungradable", fault="blurred")


@pytest.mark.parametrize(
    ("found", "action", "urgent", "reason"),
    [
        (graded(1), "routine", False, ""),
        (graded(2), "refer", False, ""),
        (graded(3), "refer", True, ""),
        (graded(2, urgent=True), "refer", True, "severe or proliferative"),
        (graded(0, oedema=True), "refer", False, "oedema suspected"),
        (graded(0, laser_scars=True), "refer", False, "laser scars"),
        (graded(0, p_other_disease=0.99), "routine", False, ""),
        (graded(1, probabilities=(0, 0.7, 0.3, 0, 0), referral_threshold=0.3), "refer", False, "precaution"),
        (graded(1, probabilities=(0, 0.71, 0.29, 0, 0), referral_threshold=0.3), "routine", False, ""),
        (BLURRED, "retake", False, "blurred"),
        (Findings(status="ungradable", fault="blurred", plain_disease=True), "refer", False, "signs of retinopathy"),
        (graded(0, eye_seen="right", eye_is_plain=True), "routine", False, "named left, but it looks like a right"),
        (graded(0, eye_seen="right", shows_macula=False), "routine", False, ""),
    ],
)
def test_one_photo(found, action, urgent, reason):
    decision = decide([(found, "left")])
    assert (decision.action, decision.urgent, len(decision.reasons)) == (action, urgent, bool(reason))
    assert reason in "".join(decision.reasons)


def test_an_eye_is_routine_only_with_its_macula_in_view():
    disc, macula = (graded(shows_macula=False), "left"), (graded(shows_macula=True), "left")
    assert [decide(photos, "eye").action for photos in ([disc], [disc, macula])] == ["retake", "routine"]
    assert "right eye shows the macula" in decide([macula, (disc[0], "right")], "patient").reasons[0]
    assert decide([(graded(2, shows_macula=False), "left")], "eye").action == "refer"


def test_a_camera_that_inverts_is_not_refused_but_one_eye_twice_is():
    left, right = (graded(eye_seen=eye, eye_is_plain=True) for eye in ("left", "right"))
    assert decide([(right, "left"), (left, "right")], "patient").action == "routine"
    assert decide([(left, "left"), (left, "right")], "patient").action == "retake"


def test_refer_follows_the_action_and_urgent_cases_lead():
    def result(**findings):
        return Result(file=None, model="m", **findings)

    poor = result(status="ungradable", fault="too dark", plain_disease=True, urgent=True)
    moderate, retake = result(status="graded", grade=2), result(status="ungradable", fault="too dark")
    assert (poor.as_row()["refer"], poor.grade, retake.refer) == (True, None, None)
    assert sorted([retake, moderate, poor], key=lambda each: each.urgency) == [poor, moderate, retake]


@pytest.mark.parametrize(
    ("found", "decision"),
    [
        (graded(0, chosen_action="refer"), Decision("refer", False, ("referred by a grader",))),
        (graded(2, chosen_action="refer"), Decision("refer", False, ())),
        (graded(3, urgent=True, chosen_action="refer"), Decision("refer", True, ())),
        (graded(3, oedema=True, laser_scars=True, chosen_action="routine"), Decision("routine", False, ())),
        (graded(2, chosen_action="retake"), Decision("retake", False, ("a grader asks for a retake",))),
        (graded(2, probabilities=(0, 0, 1, 0, 0), referral_threshold=0.3), Decision("refer", False, ())),
    ],
)
def test_a_persons_action_stands_and_a_referable_grade_needs_no_reason(found, decision):
    assert decide([(found, "left")]) == decision


@pytest.mark.parametrize(("grade", "action", "urgent"), [(0, "retake", False), (2, "refer", False), (4, "refer", True)])
def test_a_stray_lends_its_referral_and_its_urgency(grade, action, urgent):
    decision = decide([(graded(), "left"), (graded(), "right")], "patient", strays=[(graded(grade), "x.jpg")])
    assert (decision.action, decision.urgent, "x.jpg" in decision.reasons[0]) == (action, urgent, True)


def test_a_photo_too_poor_to_show_its_view_is_replaced_by_one_of_the_macula():
    poor = Findings(status="ungradable", fault="blurred", replaceable=True)
    assert decide([(poor, "left"), (graded(view="macula", shows_macula=True), "left")], "eye").action == "routine"


def test_photos_of_unknown_eyes_are_not_called_missing():
    assert decide([(graded(), None)] * 2, "patient").reasons == ("no photo is known to show the left or right eye",)
