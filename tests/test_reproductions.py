import csv
import json
import shutil

import pytest

import retigrade
from reproductions.eit.combinations import Outputs
from reproductions.eit.tables import show
from retigrade.models.folder import load_model
from retigrade.models.record import load_record


def test_eits_tables_agree_with_the_ensemble_itself(tiny_eit, drawn_table, tmp_path):
    model, folder = load_model(tiny_eit), shutil.copytree(drawn_table.parent, tmp_path / "data")
    splits = {photo.file[-7:]: photo.split for photo in load_record(model).photos}
    rows = [f"{row['image']},{row['grade']},{splits[row['image']]}\n" for row in csv.DictReader(drawn_table.open())]
    (folder / "labels.csv").write_text("image,grade,split\n" + "".join(rows))
    tables = json.loads(json.dumps(Outputs.of(tiny_eit, folder / "labels.csv").all_tables()))
    metrics = retigrade.evaluate(folder / "labels.csv", tmp_path / "report", model=tiny_eit, gate=False)
    everyone = tables["subsets"]["vit + deit + beit + cait"]
    assert len(tables["subsets"]) == 15
    assert everyone["weights"] == pytest.approx(model.manifest.weights)
    assert everyone["mean"]["kappa"] == pytest.approx(metrics["kappa"])
    assert f"| vit + deit + beit + cait | {metrics['accuracy']:.3f} (" in show({"eit": tables | {"epochs": {"vit": 8}}})
