"""Photos a second beside fastdrs with MobileNetV2, and beside the floor of decoding plus network."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
from common import RETIGRADE, beside_floor, camera_jpegs, fill_folder, median_seconds, parser, report, run
from fastdrs.inference import PyTorchPredictor
from fastdrs.models import build_model
from PIL import Image

from retigrade import Grader

# Its weights are random here, which does not change its speed.
PEER_ON_ONE_PHOTO = """
import sys
from fastdrs.inference import PyTorchPredictor
from fastdrs.models import build_model
PyTorchPredictor(build_model("mobilenet_v2", pretrained=False)).predict(sys.argv[1])
"""


def against_peer(photos: list[Path], grader: Grader, scratch: Path) -> dict[str, float]:
    peer = PyTorchPredictor(build_model("mobilenet_v2", pretrained=False))
    grade_folder = partial(
        run, *RETIGRADE, "grade", fill_folder(scratch / "many", photos, 500), "--out", scratch / "out.csv"
    )
    jobs = {
        "fastdrs predict": (len(photos), lambda: [peer.predict(photo) for photo in photos]),
        "fastdrs predict_batch": (len(photos), lambda: peer.predict_batch(photos)),
        "Grader.grade_many": (len(photos) * 4, lambda: list(grader.grade_many(photos * 4))),
        "retigrade grade, start-up included": (500, grade_folder),
        "retigrade grade --report": (500, partial(grade_folder, "--report", scratch / "report")),
    }
    times = median_seconds({name: job for name, (_, job) in jobs.items()})
    rates = {name: jobs[name][0] / time for name, time in times.items()}
    fastest_peer = max(rate for name, rate in rates.items() if name.startswith("fastdrs"))
    return {f"{name}: photos a second": rate for name, rate in rates.items()} | {
        f"{name}: times fastdrs": rate / fastest_peer for name, rate in rates.items() if "fastdrs" not in name
    }


def one_photo(photo: Path) -> dict[str, float]:
    return median_seconds(
        {
            "one photo, fastdrs: seconds": partial(run, sys.executable, "-c", PEER_ON_ONE_PHOTO, photo),
            "one photo, retigrade grade: seconds": partial(run, *RETIGRADE, "grade", photo),
        }
    )


def against_floor(kind: str, photos: list[Path], grader: Grader) -> dict[str, float]:
    times = beside_floor({"whole": lambda: list(grader.grade_many(photos))}, photos, grader)
    return {
        f"{kind}: photos a second": len(photos) / times["whole"],
        f"{kind}: times the floor": times["whole"] / times["floor"],
    }


def as_dicom(photo: Path, path: Path) -> Path:
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.OphthalmicPhotography8BitImageStorage
    dataset.set_pixel_data(np.asarray(Image.open(photo)), "RGB", 8)
    dataset.save_as(path, enforce_file_format=True)
    return path


def main() -> None:
    data = parser(__doc__).parse_args().data
    jpegs, grader = camera_jpegs(data), Grader.load()
    with tempfile.TemporaryDirectory() as scratch:
        dicoms = [as_dicom(photo, Path(scratch, photo.stem)) for photo in jpegs[:4]]
        report(
            against_peer(jpegs, grader, Path(scratch))
            | one_photo(jpegs[0])
            | against_floor("12 MP JPEG", jpegs * 4, grader)
            | against_floor("camera-size PNG", sorted(data.glob("camera/*.png")) * 10, grader)
            | against_floor("12 MP uncompressed DICOM", dicoms * 10, grader)
        )


if __name__ == "__main__":
    main()
