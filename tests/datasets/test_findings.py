import numpy as np
import pytest
from marked_samples import save_marked_set, write_table
from PIL import Image
from samples import save_eyes

import retigrade
from retigrade.datasets.load import load_data
from retigrade.errors import DataError


def read(tmp_path, **cells):
    save_eyes(tmp_path, ["a.png"])
    return load_data(write_table(tmp_path / "labels.csv", [{"image": "a.png", **cells}])).photos[0]


@pytest.mark.parametrize(
    ("cells", "findings"),
    [
        ({"oedema": "1"}, {"oedema": True}),
        ({"Edema": "No"}, {"oedema": False}),
        ({"oedema": "0.0", "other_disease": ""}, {"oedema": False}),
        ({"other_disease": "None"}, {"other_disease": False}),
        ({"Other disease": "drusen;cataract"}, {"other_disease": True}),
        ({"disc_x": "0,25", "disc_y": "1", "fovea_x": "", "fovea_y": ""}, {"disc": (0.25, 1)}),
        ({"hemorrhages": "none", "microaneurysms": ""}, {"haemorrhages": False}),
        ({"grade": "2", "haemorrhages": "12"}, {}),
        ({"grade": "ungradable"}, {"gradable": False}),
        ({"grade": "2", "gradable": "Not gradable"}, {"gradable": False}),
        ({"grade": ""}, {}),
    ],
)
def test_a_blank_is_unknown_and_never_no(tmp_path, cells, findings):
    assert read(tmp_path, **cells).findings == findings


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"oedema": "2"}, "row 2: expected oedema to be 1, 0"),
        ({"other_disease": "#REF!"}, "spreadsheet error"),
        ({"disc_x": "2858", "disc_y": "1805"}, "shares of the photo's width"),
        ({"disc_x": "0.5", "disc_y": ""}, "shares of the photo's width"),
    ],
)
def test_a_cell_that_is_not_understood_is_named(tmp_path, cells, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, **cells)


def test_tables_add_to_each_other_but_may_not_disagree(tmp_path):
    tables = save_marked_set(tmp_path, 6)
    photos = load_data(tables).photos
    assert len(photos) == 6
    assert (photos[2].grade, sorted(photos[2].findings)) == (1, ["disc", "fovea", "hard_exudates", "oedema"])
    other = write_table(tmp_path / "other.csv", [{"image": "2.png", "oedema": 1}])
    with pytest.raises(DataError, match="listed twice, with oedema False and with True"):
        load_data([*tables, other])


def test_check_counts_findings_and_names_bad_masks(tmp_path):
    tables = save_marked_set(tmp_path, 6)
    (tmp_path / "masks/1-exudates.png").unlink()
    audit = retigrade.check(tables)
    assert audit["findings"] == {"oedema": 6, "hard_exudates": 4, "disc": 4, "fovea": 4}
    assert (audit["sources"], audit["unlisted"], audit["unreadable"]) == ({"a": 3, "b": 3}, [], [])
    (tmp_path / "masks/2-exudates.png").unlink()
    Image.new("1", (64, 64)).save(tmp_path / "masks/4-exudates.png")
    Image.fromarray(~np.asarray(Image.open(tmp_path / "masks/5-exudates.png"))).save(tmp_path / "masks/5-exudates.png")
    audit = retigrade.check(tables)
    assert [name.split()[0] for name in audit["missing"]] == ["masks/2-exudates.png"]
    shape, inverted = (found["reason"] for found in audit["unreadable"])
    assert ("not the shape of its photo" in shape, "bright on black" in inverted) == (True, True)
