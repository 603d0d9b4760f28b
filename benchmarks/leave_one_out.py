"""Imitate a new clinic: train without one data set, and score that set's train and val photos."""

import csv
import logging
from pathlib import Path

import numpy as np
from common import parser, report

import retigrade
from retigrade.cli.options import pairs
from retigrade.datasets.load import load_data
from retigrade.evaluation.metrics import measure
from retigrade.evaluation.scoring import score


def table_without(source: str, data: Path, path: Path) -> Path:
    rows = [row for row in csv.DictReader((data / "all.csv").read_text().splitlines()) if row["source"] != source]
    path.parent.mkdir(parents=True, exist_ok=True)
    for folder in data.iterdir():
        if folder.is_dir() and not (path.parent / folder.name).exists():
            (path.parent / folder.name).symlink_to(folder)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("source", choices=("aptos", "deepdrid", "idrid"))
    arguments.add_argument("--out", type=Path, required=True, help="a working folder; the same command resumes")
    arguments.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    chosen = arguments.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("retigrade").setLevel(logging.INFO)
    model = chosen.out / chosen.source
    if not model.exists():
        table = table_without(chosen.source, chosen.data, chosen.out / "data" / f"without-{chosen.source}.csv")
        retigrade.train(table, model, settings=pairs(chosen.set, "--set"))
    photos = load_data(chosen.data / "all.csv").photos
    unseen = [photo for photo in photos if photo.cells["source"] == chosen.source and photo.split != "test"]
    outcomes = score(unseen, retigrade.Grader.load(model, gate=False)).outcomes
    measured = measure(outcomes)
    figures = {"photos": len(unseen), "kappa": measured["kappa"], "AUC": measured["referable.auc"]}
    p_refer, referable = outcomes.probabilities[:, 2:].sum(axis=1), outcomes.truth >= 2
    for threshold in (0.1, 0.2, 0.3, 0.4, 0.5):
        figures[f"sensitivity at {threshold}"] = np.mean(p_refer[referable] >= threshold)
        figures[f"specificity at {threshold}"] = np.mean(p_refer[~referable] < threshold)
    report(figures)


if __name__ == "__main__":
    main()
