"""How well the gate finds unclear photos and a missing macula, and how often a heat map's peak is on a lesion."""

import csv
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from common import parser, report
from sklearn.metrics import roc_auc_score

from retigrade import Grader
from retigrade.datasets.load import load_data
from retigrade.datasets.records import LabelledPhoto
from retigrade.photos.read import open_picture


def clarity(photos: list[LabelledPhoto], grader: Grader) -> dict[str, float]:
    scored = [photo for photo in photos if photo.cells["clarity"]]
    unclear = np.array([int(photo.cells["clarity"]) <= 4 for photo in scored])
    results = list(grader.grade_many(photo.path for photo in scored))
    refused = np.array([result.status != "graded" for result in results])
    return {
        "DeepDRiD photos with clarity 4 or less": int(unclear.sum()),
        "AUC for them": roc_auc_score(unclear, [-(result.quality or 0) for result in results]),
        "share of them refused": refused[unclear].mean(),
        "share of the others refused": refused[~unclear].mean(),
    }


def pointing(photos: list[LabelledPhoto], box_table: Path, grader: Grader) -> dict[str, float]:
    """Chance is the share of the field that the photo's boxes cover."""
    boxes = defaultdict(list)
    for row in csv.DictReader(box_table.read_text().splitlines()):
        if row["kind"] != "optic_disc":
            boxes[row["image"]].append([float(row[name]) for name in ("centre_x", "centre_y", "width", "height")])
    boxed = [photo.path for photo in photos if photo.path.stem in boxes]
    hits, chances = [], []
    for path, result in zip(boxed, grader.grade_many(boxed, explain=True), strict=True):
        field = result.prepared.pixels.any(axis=2)
        left, top, right, bottom = result.prepared.box
        x, y = np.linspace(left, right, len(field))[None, :], np.linspace(top, bottom, len(field))[:, None]
        lesions = np.any([(abs(x - cx) <= w / 2) & (abs(y - cy) <= h / 2) for cx, cy, w, h in boxes[path.stem]], axis=0)
        hits.append(lesions.flat[cv2.resize(result.heat_map, field.shape).argmax()])
        chances.append(lesions[field].mean())
    return {"IDRiD photos with lesion boxes": len(boxed), "peak in a box": np.mean(hits), "by chance": np.mean(chances)}


def without_macula(photos: list[LabelledPhoto], grader: Grader) -> dict[str, float]:
    """Round fields cut from disc-centred photos, away from where the model places the fovea."""
    paths, cut = [photo.path for photo in photos if photo.source == "deepdrid"], []
    whole, outline = (
        list(grader.grade_many(paths)),
        cv2.circle(np.zeros((600, 600, 1), np.uint8), (300, 300), 295, 1, -1),
    )
    for path, result in zip(paths, whole, strict=True):
        if result.view == "disc" and result.fovea:
            pixels = open_picture(path).reduced(1)
            size = np.array(pixels.shape[1::-1])
            disc, fovea = size * result.disc, size * result.fovea
            centre, distance = disc + 0.35 * (disc - fovea), np.linalg.norm(disc - fovea)
            radius = int(min(1.05 * distance, size.min() / 2 - np.linalg.norm(centre - size / 2)))
            if radius >= 0.7 * distance:
                cut.append(cv2.resize(cv2.getRectSubPix(pixels, (2 * radius,) * 2, centre), (600, 600)) * outline)
    return {
        f"routine {name}{which}": sum(result.action == "routine" and holds(result) for result in results)
        for name, results in {"fields with no macula": list(grader.grade_many(cut)), "whole photos": whole}.items()
        for which, holds in {"": bool, ", taken to show it": lambda result: result.shows_macula}.items()
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--model")
    arguments.add_argument("--split", default="test")
    chosen = arguments.parse_args()
    photos = [photo for photo in load_data(chosen.data / "all.csv").photos if photo.split == chosen.split]
    boxes = chosen.data / "idrid/lesion_boxes.csv"
    grader, ungated = Grader.load(chosen.model), Grader.load(chosen.model, gate=False)
    report(clarity(photos, grader) | without_macula(photos, grader) | pointing(photos, boxes, ungated))


if __name__ == "__main__":
    main()
