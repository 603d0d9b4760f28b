"""Drawn eyes with a disc, a fovea and lesions, and the tables that describe them."""

import csv

import cv2
import numpy as np
from PIL import Image
from samples import TINY, drawn_eye

SIZE, MARGIN = 160, 30
TINY_TASKS = TINY | {"size": 128, "epochs": 14, "backbone": "test_resnet", "augment.rotation": 20, "augment.jpeg": 0}


def marked_eye(seed, grade):
    """The photo, with a margin on its left; its exudates' mask; and its findings as a table's cells."""
    random = np.random.default_rng(seed)
    picture, mask = drawn_eye(seed, size=SIZE), np.zeros((SIZE, SIZE), np.uint8)
    is_right = bool(random.integers(2))
    fovea = random.integers(72, 88, 2) - (12 * (2 * is_right - 1), 0)
    disc = fovea + np.array([52 * (2 * is_right - 1), 0])
    cv2.circle(picture, fovea.tolist(), 9, (70, 30, 15), -1)
    cv2.circle(picture, disc.tolist(), 11, (255, 170, 170), -1)
    for spot in random.integers(36, 124, (grade * 3, 2)).tolist():
        cv2.circle(mask, spot, 4, 1, -1)
    picture[mask > 0] = (240, 250, 90)
    cells = {"grade": grade, "eye": "right" if is_right else "left", "oedema": int(grade >= 3)}
    for name, (x, y) in {"disc": disc, "fovea": fovea}.items():
        cells |= {f"{name}_x": round((x + MARGIN + 0.5) / (SIZE + MARGIN), 4), f"{name}_y": round((y + 0.5) / SIZE, 4)}
    return np.pad(picture, ((0, 0), (MARGIN, 0), (0, 0))), np.pad(mask, ((0, 0), (MARGIN, 0))), cells


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def save_marked_set(folder, count, first_seed=0):
    """A table each for grades, masks and landmarks, which name some of the same photos."""
    (folder / "masks").mkdir(parents=True)
    graded, lesions, landmarks = [], [], []
    for index in range(count):
        picture, mask, cells = marked_eye(first_seed + index, (0, 0, 1, 2, 3, 4, 0)[index % 7])
        row = {"image": f"{index}.png", "source": "ab"[index % 2], "split": "train" if index % 5 else "val"}
        Image.fromarray(picture).save(folder / row["image"])
        graded.append(row | {name: cells[name] for name in ("grade", "eye", "oedema")})
        if index % 3:
            Image.fromarray(mask > 0).save(folder / f"masks/{index}-exudates.png")
            lesions.append(row | {"hard_exudates": f"masks/{index}-exudates.png" if mask.any() else "none"})
            landmarks.append(row | {name: value for name, value in cells.items() if name[-2:] in ("_x", "_y")})
    tables = {"graded": graded, "lesions": lesions, "landmarks": landmarks}
    return [write_table(folder / f"{name}.csv", rows) for name, rows in tables.items()]
