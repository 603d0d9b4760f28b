import csv
import logging
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import TINY
from sklearn.metrics import cohen_kappa_score

import retigrade
from retigrade.datasets.records import LabelledPhoto
from retigrade.errors import RetigradeError
from retigrade.models.folder import load_model, run_folder
from retigrade.models.record import load_record
from retigrade.training.folds import assign_folds


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 4)), min_size=5, max_size=60), st.integers(2, 5))
def test_folds_keep_patients_whole_and_share_out_each_grade(patients, count):
    groups = np.repeat(np.arange(len(patients)), [size for _, size in patients])
    grades = np.array([patients[group][0] for group in groups])
    folds = assign_folds([LabelledPhoto(Path(), grade) for grade in grades], groups, count, seed=0)
    assert len(set(zip(groups, folds, strict=True))) == len(patients)
    assert set(folds) == set(range(count))
    assert max(np.ptp(np.bincount(folds[grades == grade], minlength=count)) for grade in range(5)) <= 4


def test_each_photo_is_predicted_by_a_model_that_never_saw_its_patient(drawn_table, tmp_path, caplog):
    table = shutil.copytree(drawn_table.parent, tmp_path / "data") / "labels.csv"
    header, *lines = table.read_text().splitlines()
    table.write_text(f"{header},split\n" + "".join(f"{row},{'test' * (n < 10)}\n" for n, row in enumerate(lines)))
    out, settings = tmp_path / "model", TINY | {"epochs": 5}
    trained = retigrade.train(table, out, settings=settings, folds=2)
    rows = list(csv.DictReader((run_folder(out) / "out-of-fold/predictions.csv").read_text().splitlines()))
    assert sorted(Path(row["file"]).name for row in rows) == [f"{n:03}.png" for n in range(10, 120)]
    for row_fold in "12":
        model = load_model(run_folder(out) / f"folds/fold-{row_fold}")
        seen = {photo.patient for photo in load_record(model).photos if photo.split != "test"}
        own = [row for row in rows if row["fold"] == row_fold]
        assert len(seen) == 55 - len(own) / 2
        assert not seen & {row["patient"].casefold() for row in own}
        assert {row["model"] for row in own} == {model.identity}
    kappa = cohen_kappa_score(
        *([int(row[name]) for row in rows] for name in ("grade", "true_grade")), weights="quadratic"
    )
    assert trained.out_of_fold.kappa == pytest.approx(kappa)
    joined = load_model(out)
    assert joined.manifest.ensemble.weights == {"fold-1": 0.5, "fold-2": 0.5}
    assert Counter(photo.split for photo in load_record(joined).photos) == {"train": 110, "test": 10}

    shutil.rmtree(out)
    with caplog.at_level(logging.INFO, "retigrade"):
        retigrade.train(table, out, settings=settings, folds=2)
    assert (caplog.messages.count("Already trained"), load_model(out).identity) == (2, joined.identity)
    with pytest.raises(RetigradeError, match="2 to 16 folds"):
        retigrade.train(table, tmp_path / "one", folds=1)
