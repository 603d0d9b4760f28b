"""Photos a second beside fastdrs with MobileNetV2, and beside the floor of decoding plus network."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
from common import RETIGRADE, beside_floor, camera_jpegs, fill_folder, median_seconds, parser, report, run
from PIL import Image

from retigrade import Grader

# Its weights are random here, which does not change its speed.
PEER = """
import sys
from fastdrs.inference import PyTorchPredictor
from fastdrs.models import build_model
peer, photos = PyTorchPredictor(build_model("mobilenet_v2", pretrained=False)), sys.argv[1:]
"""
PEER_CALLS = {"predict": "[peer.predict(photo) for photo in photos]", "predict_batch": "peer.predict_batch(photos)"}
# By default, glibc hands each full-size picture back to the system, and the next one must be paged in again.
ALLOCATORS = {"as installed": {}, "tuned": {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}}


@contextmanager
def warm_peer(call: str, photos: list[Path], allocator: dict[str, str]) -> Iterator[Callable[[], None]]:
    """In a process of its own, since its speed depends on what else has used the allocator."""
    program = [sys.executable, "-u", "-c", f"{PEER}for _ in sys.stdin: {call}; print('done')", *photos]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(program, env=os.environ | allocator, text=True, **pipes) as process:

        def grade_all() -> None:
            print(file=process.stdin, flush=True)
            if "done\n" not in process.stdout:
                raise RuntimeError("fastdrs stopped")

        grade_all()
        yield grade_all


def against_peer(photos: list[Path], grader: Grader, scratch: Path) -> dict[str, float]:
    grade_folder = partial(
        run, *RETIGRADE, "grade", fill_folder(scratch / "many", photos, 500), "--out", scratch / "out.csv"
    )
    ours = {
        "Grader.grade_many": (len(photos) * 4, lambda: list(grader.grade_many(photos * 4))),
        "retigrade grade, start-up included": (500, grade_folder),
        "retigrade grade --report": (500, partial(grade_folder, "--report", scratch / "report")),
    }
    with ExitStack() as peers:
        jobs = ours | {
            f"fastdrs {method}, {setting}": (len(photos), peers.enter_context(warm_peer(call, photos, allocator)))
            for setting, allocator in ALLOCATORS.items()
            for method, call in PEER_CALLS.items()
        }
        times = median_seconds({name: job for name, (_, job) in jobs.items()})
    rates = {name: jobs[name][0] / time for name, time in times.items()}
    figures = {f"{name}: photos a second": rate for name, rate in rates.items()}
    for setting in ALLOCATORS:
        fastest = max(rates[f"fastdrs {method}, {setting}"] for method in PEER_CALLS)
        figures |= {f"{name}: times fastdrs {setting}": rates[name] / fastest for name in ours}
    return figures


def one_photo(photo: Path) -> dict[str, float]:
    return median_seconds(
        {
            "one photo, fastdrs: seconds": partial(run, sys.executable, "-c", PEER + PEER_CALLS["predict"], photo),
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
