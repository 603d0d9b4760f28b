from pathlib import PurePath

import pytest

from retigrade import RetigradeError
from retigrade.datasets.names import NameReading, compile_name_pattern, match_name, possible_ids, read_name


@pytest.mark.parametrize(
    ("stem", "patient", "eye", "visit"),
    [
        *((stem, "10", "left", None) for stem in ("10_left", "10_l1", "10_L", "10 OS", "10left", "10-Left-2")),
        *(
            (stem, "10", "left", None)
            for stem in ("10_left (2)", "10_left - Copy", "Copy of 10_left", "10_left copy 2")
        ),
        *((stem, "10", "left", None) for stem in ("10_left_macula", "10_left_003", "10_disc_left", "10_left_eye")),
        ("P7_OD_2", "P7", "right", None),
        ("site_A_10_right", "site_A_10", "right", None),
        ("Smith_L_4711_OD", "Smith_L_4711", "right", None),
        ("0412_OI_f_2", "0412", "left", None),
        ("4711_20260301_101500_Color_R_001", "4711", "right", "2026-03-01"),
        ("4711_19850102_2026.03.01_OD", "4711", "right", "2026-03-01"),
        ("2026-11-03_4711_OD", "4711", "right", "2026-11-03"),
        ("10_left_03Nov2026", "10", "left", "03Nov2026"),
        ("1000123_21015_0_0", "1000123", "left", "0"),
        ("1000123_21016_1_0", "1000123", "right", "1"),
        ("2026-11-03_OD_01", None, "right", "2026-11-03"),
        ("20261103_101500_OD", None, "right", "2026-11-03"),
        ("IMG_20261103101500_OS", None, "left", "2026-11-03"),
        ("03.11.2026 OD", None, "right", "03.11.2026"),
        ("2026-11-03 10.15 OD", None, "right", "2026-11-03"),
        ("03-11-26_OD_01", None, "right", "03-11-26"),
        ("2026-3-1_OD_01", None, "right", "2026-3-1"),
        ("Le_Van_4711_OD", "Le_Van_4711", "right", None),
        ("4711_OD_20260301_101500", "4711", "right", "2026-03-01"),
        ("site1_OD_4711", None, "right", None),
        ("photo_left", None, "left", None),
        *((stem, None, None, None) for stem in ("10_left_right", "IDRiD_001", "000c1434d8d7", "10_leftover")),
    ],
)
def test_names(stem, patient, eye, visit):
    assert read_name(stem) == NameReading(patient, eye, visit)


@pytest.mark.parametrize("stem", ["10", "010_extra", "10a", "left_10", "patient 10 again", "2026-03-01 10 macula"])
def test_a_name_points_to_its_first_number(stem):
    assert "10" in possible_ids(stem)


@pytest.mark.parametrize("stem", ["IMG_0010", "notes (10)", "2026-11-03_OD_10", "7_macula_10", "100_extra"])
def test_a_counter_points_to_nobody(stem):
    assert "10" not in possible_ids(stem)


def test_a_pattern_may_reach_into_folders():
    pattern = compile_name_pattern(r"^(?P<patient>\d+)/(?P<visit>\d{8})/(?P<eye>O[DS])")
    found = match_name(PurePath("/north/55/20260301/OD_1.jpg"), pattern)
    assert found == (NameReading("55", "right", "2026-03-01"), PurePath("/north"))


@pytest.mark.parametrize("text", ["(", r"(\d+)", r"(?P<person>\d+)"])
def test_a_pattern_that_cannot_serve_is_refused(text):
    with pytest.raises(RetigradeError, match="--name-pattern"):
        compile_name_pattern(text)
