import csv
import json

import numpy as np
import pytest
from samples import run, save_data_set
from scipy import stats
from sklearn import metrics

from retigrade import compare
from retigrade.datasets.predictions import Prediction, read_predictions
from retigrade.errors import RetigradeError
from retigrade.evaluation import summary
from retigrade.evaluation.compare_figures import Answers, paired_figures


def noisy(truth, spread, random, refused=0):
    centres = truth + random.normal(0, spread, len(truth))
    chances = np.exp(-np.square(np.arange(5) - centres[:, None]))
    chances /= chances.sum(axis=1, keepdims=True)
    said = [Prediction(int(p.argmax()), tuple(p), p[2:].sum(), bool(p.argmax() >= 2)) for p in chances]
    return [Prediction()] * refused + said[refused:]


def test_figures_agree_with_scikit_learn_on_the_photos_that_all_graded():
    random = np.random.default_rng(0)
    truth = random.integers(5, size=120)
    said = {"a": noisy(truth, 0.6, random, refused=20), "b": noisy(truth, 1.2, random)}
    figures, (pair,) = paired_figures({name: Answers.of(truth, each) for name, each in said.items()}, np.arange(120))
    true, expected = truth[20:], {}
    for name, each in said.items():
        grades, scores = np.array([(one.grade, one.score) for one in each[20:]]).T
        expected[name] = {
            "kappa": metrics.cohen_kappa_score(true, grades, weights="quadratic"),
            "accuracy": metrics.accuracy_score(true, grades),
            "balanced_accuracy": metrics.balanced_accuracy_score(true, grades),
            "auc": metrics.roc_auc_score(true >= 2, scores),
            "sensitivity": metrics.recall_score(true >= 2, grades >= 2),
            "specificity": metrics.recall_score(true < 2, grades < 2),
            "sensitivity_with_retakes": metrics.recall_score(truth >= 2, [one.refer is not False for one in each]),
            "specificity_with_retakes": metrics.recall_score(truth < 2, [one.refer is False for one in each]),
            "ungraded_share": 20 / 120 if name == "a" else 0,
        }
        assert {figure: figures[name][figure].value for figure in expected[name]} == pytest.approx(expected[name])
    for figure in expected["a"]:
        assert pair.figures[figure].value == pytest.approx(expected["b"][figure] - expected["a"][figure])


def test_a_differences_interval_agrees_with_scipys_paired_bootstrap_over_patients(monkeypatch):
    monkeypatch.setattr(summary, "RESAMPLES", 1000)
    random = np.random.default_rng(1)
    truth = random.integers(5, size=150)
    first = noisy(truth, 0.8, random)
    second = noisy(truth, 0.3, random)[:50] + first[50:]
    # Four photos that say the same, for each patient: drawing photos would halve the interval.
    answers = {
        name: Answers.of(truth.repeat(4), [one for one in said for _ in range(4)])
        for name, said in (("a", first), ("b", second))
    }
    _, (pair,) = paired_figures(answers, np.arange(150).repeat(4))
    right = [np.array([one.grade for one in said]) == truth for said in (first, second)]
    expected = stats.bootstrap(
        right, lambda a, b, axis: b.mean(axis) - a.mean(axis), paired=True, method="percentile", rng=random
    )
    assert pair.figures["accuracy"].interval == pytest.approx(list(expected.confidence_interval), abs=0.014)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id_code,diagnosis\na,3", Prediction(3, None, None, True)),
        ("image,label,pred\n/kaggle/input/a.jpeg,4,1", Prediction(1, None, None, False)),
        ("image;label;score\na.png;4;-1,5", Prediction(score=-1.5)),
        ("file,label,p_0,p_1,p_2,p_3,p_4\na,4,0.5,0.25,0.25,0,0", Prediction(0, (0.5, 0.25, 0.25, 0, 0), 0.25, False)),
        ("file,grade,p_refer,refer,true_grade\n../photos/a.png,1,0.25,true,0", Prediction(1, None, 0.25, True)),
        ("image,prediction,score\na,ungradable,0.5", Prediction()),
    ],
)
def test_other_tools_tables(tmp_path, text, expected):
    (tmp_path / "results").mkdir()
    (tmp_path / "results/theirs.csv").write_text(text)
    photo = tmp_path / "photos/a.png"
    assert read_predictions(tmp_path / "results/theirs.csv", [photo]) == {photo: expected}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,prediction\na,2.4", "row 2: expected an ICDR grade"),
        ("image,p0,p1,p2,p3,p4\na,3,1,-2,0,0", "row 2: expected five probabilities"),
        ("image,p1,p2,p3,p4,p5,grade\na,1,0,0,0,0,1", "from p0 to p4"),
        ("image,grade\na,1\na.png,2", "row 3: expected one prediction"),
        ("image,grade\nb,1", "found none"),
        ("image,verdict\na,1", "'prediction'"),
    ],
)
def test_unclear_predictions_are_refused(tmp_path, text, message):
    (tmp_path / "theirs.csv").write_text(text)
    with pytest.raises(RetigradeError, match=message):
        read_predictions(tmp_path / "theirs.csv", [tmp_path / "a.png"])


def test_what_any_model_has_seen_is_left_out_for_all(tiny_model, drawn_table, tmp_path):
    record = json.loads(tiny_model.with_name("tiny.run").joinpath("record.json").read_text())
    held_out = [photo for photo in record["photos"] if photo["split"] == "test"]
    rival = tmp_path / "rival.csv"
    rival.write_text("image,prediction\n" + "".join(f"{n:03},0\n" for n in range(120)))
    done = compare([rival, tiny_model], tmp_path / "out", on=drawn_table, gate=False)
    assert (done.photos, done.groups, done.seen_in_training) == (len(held_out), len(held_out) / 2, 120 - len(held_out))
    assert (done.held_out, done.models["rival.csv"].figures["auc"].value) == (False, None)
    assert [caveat.partition(":")[0] for caveat in done.caveats] == ["rival.csv"]
    assert done.differences[0].figures["sensitivity"].value == done.models["tiny"].figures["sensitivity"].value > 0
    assert json.loads((tmp_path / "out/comparison.json").read_text()) == done
    rows = list(csv.DictReader((tmp_path / "out/disagreements.csv").read_text().splitlines()))
    assert len(rows) == done.disagreements
    assert {row["file"] for row in rows} <= {photo["file"] for photo in held_out}
    assert (rows[0]["action (rival.csv)"], rows[0]["action (tiny)"]) == ("routine", "refer")
    assert int(rows[0]["true_grade"]) >= 2


def test_the_command_takes_two_tables_and_keeps_their_names_text(tmp_path):
    labels = save_data_set(tmp_path, 10)
    (tmp_path / "<b>.csv").write_text("image,grade\n" + "".join(f"{n:03},{n // 2}\n" for n in range(9)))
    (tmp_path / "c.csv").write_text("image,score,refer\n" + "".join(f"{n:03},{n},{n > 5}\n" for n in range(10)))
    done = run("compare", tmp_path / "<b>.csv", tmp_path / "c.csv", "--on", labels, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    for words in ("9 photos", "sensitivity -0.400", "disagree on 2 photos", "1 photo had no row"):
        assert words in done.stdout
    page = (tmp_path / "out/report.html").read_text()
    assert ("&lt;b&gt;.csv" in page, "<b>.csv" in page, "http" in page) == (True, False, False)


@pytest.mark.parametrize(("models", "message"), [(["built-in"], "expected 2 to"), (["built-in"] * 2, "twice")])
def test_it_takes_different_models(tmp_path, models, message):
    with pytest.raises(RetigradeError, match=message):
        compare(models, tmp_path / "out", on=tmp_path)
