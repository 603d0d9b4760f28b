import json
from dataclasses import replace
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retigrade import Result
from retigrade.datasets.acquisition import Acquisition, acquire, corrected
from retigrade.datasets.names import compile_name_pattern
from retigrade.photos.header import Header
from retigrade.screening.visits import group_visits, visit_rows

OK, BAD = {"status": "graded", "grade": 0}, {"status": "graded", "grade": 3}
MODERATE = {"status": "graded", "grade": 2}
BLURRED = {"status": "ungradable", "fault": "blurred", "replaceable": True}
BROKEN = {"status": "unreadable", "fault": "empty"}


def photo(name, findings=OK, listed=None, pattern=None, **header):
    with patch("retigrade.photos.read.read_header", return_value=Header(**header)):
        acquisition = acquire(b"", name, listed and Acquisition(**listed), compile_name_pattern(pattern))
    return Result(file=name, model="m", acquisition=acquisition, **findings)


def dicom(patient, eye, findings=OK, name=None, **header):
    return photo(name or f"IM{eye[:2]}x", findings, patient=patient, eye=eye, sop_class_uid="1", **header)


def group_results(photos, by):
    return visit_rows(group_visits(photos), by)


def rows(*photos, by="patient"):
    return [(row.patient, row.action) for row in group_results(photos, by)]


PAIR = photo("10_left.jpg"), photo("10_right.jpg")


@pytest.mark.parametrize(
    ("left", "right", "row"),
    [
        ([OK], [OK | {"grade": 1}], ("routine", "graded", 1, "graded", "graded")),
        ([MODERATE], [OK, BAD], ("refer", "graded", 3, "graded", "graded")),
        ([BROKEN], [MODERATE], ("refer", "graded", 2, "unreadable", "graded")),
        ([BAD], [], ("refer", "graded", 3, "graded", "missing")),
        ([OK, OK], [], ("retake", "incomplete", None, "graded", "missing")),
        ([OK], [BLURRED], ("retake", "ungradable", None, "graded", "ungradable")),
        ([BROKEN], [BLURRED], ("retake", "unreadable", None, "unreadable", "ungradable")),
        ([OK], [BLURRED, OK], ("routine", "graded", 0, "graded", "graded")),
        ([OK], [BROKEN, OK], ("retake", "unreadable", None, "graded", "unreadable")),
        ([OK], [BLURRED | {"replaceable": False}, OK], ("retake", "ungradable", None, "graded", "ungradable")),
        (
            [OK],
            [BLURRED | {"view": "disc"}, OK | {"view": "macula"}],
            ("retake", "ungradable", None, "graded", "ungradable"),
        ),
        (
            [OK],
            [BLURRED, OK | {"shows_macula": False, "view": "disc"}],
            ("retake", "ungradable", None, "graded", "ungradable"),
        ),
    ],
)
def test_each_eye_has_its_own_state(left, right, row):
    photos = [photo(f"7_{eye}_{n}", each) for eye, of in (("L", left), ("R", right)) for n, each in enumerate(of)]
    (found,) = (result.as_row() for result in group_results(photos, "patient"))
    assert tuple(found[name] for name in ("action", "status", "grade", "left_status", "right_status")) == row


def test_a_retake_names_every_eye_that_failed():
    (visit,) = group_visits([photo("7_L", BLURRED), photo("7_R", BROKEN)])
    assert visit.decision.reasons == ("left eye: blurred", "right eye: empty")


def test_oedema_in_either_eye_shows_in_the_patients_row():
    left, right = MODERATE | {"oedema": False, "p_oedema": 0.1}, OK | {"oedema": True, "p_oedema": 0.8}
    (row,) = group_results([photo("7_L", left), photo("7_R", right)], "patient")
    assert (row.grade, row.oedema, row.p_oedema, row.left.oedema, row.right.oedema) == (2, True, 0.8, False, True)


@pytest.mark.parametrize("name", ["10_left (2)", "10_left - Copy", "10_left_macula", "10_left_003", "10_L", "010_OS"])
def test_a_further_photo_joins_its_patient(name):
    assert [action for _, action in rows(*PAIR, photo(f"{name}.jpg", BAD))] == ["refer"]


@pytest.mark.parametrize(
    "photos",
    [
        [photo("a", listed={"patient": "1", "eye": "left", "source": "north"}),
         photo("b", listed={"patient": "1", "eye": "right", "source": "south"})],
        [photo("north/7_left"), photo("south/7_right")],
        [photo("north/7_left"), dicom("7", "right", name="south/a")],
        [dicom("7", "left", issuer="A"), dicom("7", "right", issuer="B")],
        [dicom("7", "left", patient_name="A^B"), dicom("7", "right", patient_name="A^C")],
        [dicom("7", "left", birth_date="19600101"), dicom("7", "right", birth_date="19700101")],
        [dicom("ANONYMOUS", "left", study_uid="1.1"), dicom("ANONYMOUS", "right", study_uid="1.2")],
        [dicom("000", "left"), dicom("000", "right")],
        [dicom("7", "left", date="2019-05-01"), dicom("7", "right", date="2026-05-01")],
        [photo("7_left", date="2019-05-01"), photo("7_right", date="2026-05-01")],
        [photo("7_20190501_left"), photo("7_20260501_right")],
        [photo("2026-11-03_OD_01"), photo("2026-11-03_OS_02")],
    ],
)  # fmt: skip
def test_two_eyes_are_not_joined_without_evidence(photos):
    assert [action for _, action in rows(*photos)] == ["retake", "retake"]


@pytest.mark.parametrize(
    ("photos", "reason"),
    [
        ([dicom("55", "right", name="OD/55_OD.dcm"), dicom("55", "left", name="OS/55_OS.dcm")], None),
        ([photo("OD/55_OD.jpg"), photo("OS/55_OS.jpg")], None),
        ([dicom("55", "right", name="55_OD.dcm"), photo("55_OS.jpg")], None),
        ([dicom("7", "left", patient_name="DOE^A^^"), dicom("7", "right", patient_name="A Doe", issuer="N")], None),
        ([dicom("ANONYMOUS", "left", study_uid="1.1"), dicom("ANONYMOUS", "right", study_uid="1.1")], None),
        ([photo(name, pattern=r"(?P<eye>.)-(?P<patient>\d+)") for name in ("L-5.jpg", "R-5.jpg")], None),
        ([dicom("00417", "left"), dicom("417", "right")], "00417 and 417 are taken as one patient"),
        ([photo("P7_left"), photo("p7_right")], "P7 and p7 are taken as one patient"),
    ],
)
def test_two_eyes_are_joined_on_evidence(photos, reason):
    assert [(row.action, row.reason) for row in group_results(photos, "patient")] == [("routine", reason)]


def test_last_years_blurred_photo_is_another_visit():
    photos = [
        dicom("7", "left", BLURRED, date="2025-01-02"),
        *(dicom("7", e, date="2026-01-02") for e in ("left", "right")),
    ]
    assert [(visit.name, visit.decision.action) for visit in group_visits(photos)] == [
        ("2025-01-02", "retake"),
        ("2026-01-02", "routine"),
    ]


@pytest.mark.parametrize(
    ("left", "right", "reason"),
    [
        ({"patient": "A"}, {"patient": "B"}, "ids differ"),
        ({"patient_name": "A"}, {"patient_name": "B"}, "names differ"),
        ({"eye": "left"}, {"eye": "left"}, "every photo is of the left eye"),
        ({"findings": OK | {"fingerprint": "f0"}}, {"findings": OK | {"fingerprint": "f1"}}, "the same photo"),
    ],
)
def test_a_table_cannot_make_a_pair_of_what_is_none(left, right, reason):
    photos = [photo(eye, listed={"patient": "1", "eye": eye}, **of) for eye, of in (("left", left), ("right", right))]
    (row,) = group_results(photos, "patient")
    assert (row.action, reason in row.reason) == ("retake", True)


@pytest.mark.parametrize(
    ("stray", "action"),
    [
        (photo("10_macula.jpg"), "retake"),
        (photo("again/10.jpg", BAD), "refer"),
        (photo("10_extra_left.jpg", BAD), "refer"),
        (dicom("11", "left", BAD, name="10_left.dcm"), "refer"),
        (dicom("11", "left", name="10_left.dcm"), "routine"),
        (photo("IMG_0010.jpg", BAD), "routine"),
        (photo("11_macula.jpg", BAD), "routine"),
        (photo("10_left.png", BAD, listed={"patient": "11"}), "routine"),
    ],
)
def test_a_stray_blocks_only_whom_it_points_to(stray, action):
    assert rows(*PAIR, stray)[0] == ("10", action)
    assert rows(*PAIR, stray, by="eye")[0] == ("10", action)


def test_a_photo_that_the_table_leaves_out_points_to_its_listed_neighbours():
    listed = [photo(f"10_{eye}", listed={"patient": "A1"}, patient="55") for eye in ("left", "right")]
    assert rows(*listed, photo("10_left (2)", BAD))[0] == ("A1", "refer")
    assert rows(*listed, dicom("55", "left", BLURRED, name="new/IM3"))[0] == ("A1", "retake")


def test_a_photo_that_fits_two_people_or_visits_clears_neither():
    for trait, values in (("issuer", "AB"), ("date", ("2019-01-01", "2026-01-01"))):
        two = [dicom("7", eye, **{trait: value}) for value in values for eye in ("left", "right")]
        assert [action for _, action in rows(*two, dicom("7", "left", BLURRED))] == ["retake"] * 3


def test_an_id_that_a_whole_clinic_shares_is_not_cleared():
    (row,) = group_results([photo(f"export1_{'LR'[n % 2]}_{n:03}") for n in range(60)], "patient")
    assert (row.action, "too many" in row.reason) == ("retake", True)


def test_a_correction_moves_a_photo_whatever_its_header_says():
    right, wrong = dicom("7", "right", patient_name="A"), dicom("8", "right", name="8_OD", patient_name="B")
    fixed = corrected(wrong.acquisition, like=right.acquisition, eye="left")
    assert rows(right, replace(wrong, acquisition=fixed)) == [("7", "routine")]
    assert Acquisition.from_json(json.loads(json.dumps(fixed.as_json()))) == fixed


def maybe(*values):
    return st.sampled_from([None, *values])


DAYS = st.sampled_from(["2019-01-01", "2026-01-01"])


def photos_of(findings, days, stems=("1_left", "1_right", "01_OS", "2_left", "2_right", "1_extra", "x"), placed=True):
    row = st.fixed_dictionaries({"patient": st.sampled_from("12"), "source": maybe("north", "south")})
    identity = {"listed": st.none() | row, "patient": maybe("1", "2"), "issuer": maybe("A", "B")} if placed else {}
    names = st.builds("{}{}.jpg".format, st.sampled_from(["", "a/"]), st.sampled_from(stems))
    return st.builds(photo, names, st.sampled_from(findings), date=days, **identity)


def clinics(days):
    return st.lists(photos_of([OK, OK, OK, MODERATE, BAD, BLURRED, BROKEN], days), min_size=1, max_size=8)


def ranks(photos):
    return {id(each): visit.decision.rank for visit in group_visits(photos) for each in visit.photos}


# Where only some photos have a date, a new date can rightly show that a referral was another visit's.
@settings(max_examples=300)
@given(
    clinics(DAYS) | clinics(st.none()),
    photos_of([MODERATE, BAD], DAYS | st.none())
    | photos_of([OK, BLURRED, BROKEN], DAYS | st.none(), ("1_extra", "2", "x"), placed=False),
)
def test_a_referable_or_unplaceable_photo_makes_no_action_milder(photos, added):
    before, after = ranks(photos), ranks([*photos, added])
    assert all(after[each] <= rank for each, rank in before.items())


@settings(max_examples=150)
@given(clinics(DAYS | st.none()), st.randoms(), st.sampled_from(["eye", "patient"]))
def test_order_changes_nothing(photos, random, by):
    photos = [replace(each, file=f"{each.file}{n}") for n, each in enumerate(photos)]
    before, after = (
        sorted(str(row.as_row()) for row in group_results(order, by))
        for order in (photos, random.sample(photos, len(photos)))
    )
    assert before == after
