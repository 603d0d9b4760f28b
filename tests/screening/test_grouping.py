import pytest

from retigrade import Result
from retigrade.screening.grouping import group_results


def photo(eye, grade, patient="7", file=None, **findings):
    if grade is None:
        return Result(file=file, model="m", patient=patient, eye=eye, status="unreadable", fault="empty")
    return Result(file=file, model="m", patient=patient, eye=eye, status="graded", grade=grade, **findings)


@pytest.mark.parametrize(
    ("photos", "action", "grade"),
    [
        ([("left", 0), ("right", 1)], "routine", 1),
        ([("left", 2), ("right", 4), ("right", 0)], "refer", 4),
        ([("left", None), ("right", 2)], "refer", 2),
        ([("left", 3)], "refer", 3),
        ([("left", 0), ("right", None)], "retake", None),
        ([("left", 0), ("left", 0)], "retake", None),
        ([(None, 0), (None, 0)], "retake", None),
    ],
)
def test_a_patient_is_routine_only_when_both_eyes_are(photos, action, grade):
    (patient,) = group_results([photo(*spec) for spec in photos], "patient")
    assert (patient.action, patient.grade) == (action, grade)
    assert bool(patient.reason) == (action == "retake")


def test_the_worst_photo_decides_for_an_eye():
    eyes = group_results([photo("left", 0), photo("right", 0), photo("left", 3), photo(None, 1), photo(None, 0)], "eye")
    assert [(eye.eye, eye.grade) for eye in eyes] == [("left", 3), ("right", 0), (None, 1), (None, 0)]


def test_oedema_in_either_eye_shows_in_the_patients_row():
    photos = [photo("left", 2, oedema=False, p_oedema=0.1), photo("right", 1, oedema=True, p_oedema=0.8)]
    (patient,) = group_results(photos, "patient")
    assert (patient.grade, patient.oedema, patient.p_oedema, patient.reason) == (
        2,
        True,
        0.8,
        "macular oedema suspected",
    )


def test_like_names_in_two_folders_are_not_one_patient_unless_the_user_says_so():
    photos = [photo("left", 0, file="north/7_left.jpg"), photo("right", 0, file="south/7_right.jpg")]
    assert [patient.action for patient in group_results(photos, "patient")] == ["retake", "retake"]
    assert [patient.action for patient in group_results(photos, "patient", {p.file for p in photos})] == ["routine"]
