import csv
import shutil
from collections import defaultdict
from pathlib import Path

from PIL import Image
from samples import RETINA, save_eyes

import retigrade


def test_finds_each_kind_of_fault(tmp_path):
    save_eyes(tmp_path, ["a.png", "b.png", "stray.png"])
    shutil.copy(tmp_path / "a.png", tmp_path / "a2.png")
    shutil.copy(RETINA, tmp_path / "real.jpg")
    Image.open(RETINA).resize((400, 400)).save(tmp_path / "small.jpg", quality=70)
    (tmp_path / "empty.jpg").touch()
    rows = "a,0,train,1\na2,0,train,2\nb,1,test,1\nreal,2,train,3\nsmall,3,test,4\nempty,4,train,5\ngone,0,train,6\n"
    (tmp_path / "labels.csv").write_text("image,grade,split,patient\n" + rows)
    audit = retigrade.check(tmp_path / "labels.csv")
    assert (audit["photos"], audit["grades"]) == (6, [2, 1, 1, 1, 1])
    assert audit["missing"] == [f"gone ({tmp_path / 'labels.csv'}, row 8)"]
    assert audit["unlisted"] == [str(tmp_path / "stray.png")]
    assert audit["unreadable"] == [{"file": str(tmp_path / "empty.jpg"), "reason": "the file is empty"}]
    assert audit["patients_across_splits"] == ["1"]
    found = [
        (group["grades"], group["exact"], group["conflicting"], group["across_splits"]) for group in audit["duplicates"]
    ]
    assert found == [([0, 0], True, False, False), ([2, 3], False, True, True)]


def test_finds_the_known_duplicates_of_aptos_unaided(real_data):
    known = defaultdict(set)
    for row in csv.DictReader((real_data / "aptos2019/split.csv").read_text().splitlines()):
        known[row["duplicate_group"]].add(row["id_code"])
    groups = retigrade.check(real_data / "aptos2019/train.csv")["duplicates"]
    found = {frozenset(Path(file).stem for file in group["files"]) for group in groups}
    assert found == {frozenset(names) for names in known.values() if len(names) > 1}
    assert len(found) == 131
