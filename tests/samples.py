"""Pictures and data sets for tests."""

import io
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pydicom
import skimage
from PIL import Image
from pydicom.encaps import encapsulate

SKIMAGE_DATA = Path(skimage.__file__).parent / "data"
RETINA = SKIMAGE_DATA / "retina.jpg"
TINY = {
    "backbone": "test_efficientnet",
    "pretrained": False,
    "size": 64,
    "epochs": 8,
    "learning_rate": 0.01,
    "batch_size": 8,
}
SET_TINY = [f"--set={name}={value}" for name, value in TINY.items()]
SET_TINY_ROUNDS = [*SET_TINY, "--set=local_epochs=4"]
TINY_EIT = {
    **{"pretrained": False, "size": 48, "patch": 8, "depth": 2, "width": 32, "heads": 2, "vocabulary": 16},
    **{"epochs": 8, "learning_rate": 0.002, "batch_size": 8, "normalise": "local"},
    **{f"stages.teacher.{name}": value for name, value in TINY.items()},
}


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def drawn_eye(seed, grade=0, size=160):
    """An orange disc with vessels of its own, and more bright spots the worse its grade."""
    random = np.random.default_rng(seed)
    picture = np.full((size, size, 3), (170, 90, 40), np.uint8)
    for _ in range(14):
        cv2.polylines(picture, [random.integers(0, size, (4, 2)).astype(np.int32)], False, (130, 50, 30), size // 80)
    for x, y in random.integers(size // 6, size * 5 // 6, (grade * 7, 2)).tolist():
        cv2.circle(picture, (x, y), size // 28, (250, 240, 150), -1)
    return picture * cv2.circle(np.zeros((size, size, 1), np.uint8), (size // 2,) * 2, size // 2 - 4, 1, -1)


def save_eyes(folder, names, grades=None, first_seed=0):
    for index, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(drawn_eye(first_seed + index, grades[index] if grades else 0)).save(folder / name)


def save_data_set(folder, count, first_seed=0):
    """Two photos for each patient, in five grades, from two sites."""
    rows = [(f"{index:03}.png", index // 2 % 5, f"P{index // 2}", "AB"[index % 2]) for index in range(count)]
    save_eyes(folder, [row[0] for row in rows], [row[1] for row in rows], first_seed)
    table = folder / "labels.csv"
    table.write_text("image,grade,patient,site\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    return table


def as_dicom(pixels, colours="RGB", compressed=None, syntax=pydicom.uid.ExplicitVRLittleEndian, bits=8, **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.OphthalmicPhotography8BitImageStorage
    dataset.set_pixel_data(pixels, "RGB", bits)
    dataset.PhotometricInterpretation = colours
    dataset.update(tags)
    dataset.file_meta.TransferSyntaxUID = syntax
    if compressed:
        dataset.PixelData = encapsulate([compressed])
        dataset["PixelData"].VR = "OB"
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def command(*arguments):
    return [sys.executable, "-m", "retigrade", *map(str, arguments)]


def run(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, check=False, **options)
