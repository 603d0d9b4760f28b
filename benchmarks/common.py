"""What the benchmarks share."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from retigrade import Grader
from retigrade.grading.runtime import Runtime
from retigrade.parallel import ordered_map, usable_cores
from retigrade.photos.prepare import prepare, reduction_for
from retigrade.photos.read import open_picture

RETIGRADE = (sys.executable, "-m", "retigrade")


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=lambda text: Path(text).resolve(), help="the public data sets' folder")
    return arguments


def camera_jpegs(data: Path) -> list[Path]:
    """IDRiD photos as the camera saved them: 12 megapixels."""
    return sorted(data.glob("camera/IDRiD_*.jpg"))


def fill_folder(folder: Path, photos: Sequence[Path], count: int) -> Path:
    folder.mkdir(parents=True)
    for number in range(count):
        photo = photos[number % len(photos)]
        os.symlink(photo, folder / f"{number}{photo.suffix}")
    return folder


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(jobs: dict[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """The jobs take turns, so that a slow spell of the machine falls on all alike."""
    times = [{name: seconds(job) for name, job in jobs.items()} for _ in range(rounds)]
    return {name: statistics.median(round_[name] for round_ in times) for name in jobs}


def beside_floor(jobs: dict[str, Callable[[], object]], photos: Sequence[Path], grader: Grader) -> dict[str, float]:
    """Each job's seconds, and the `floor`: decoding the photos, plus the network as often, each alone on all cores."""
    size = grader.model.manifest.size
    network, pixels = Runtime(grader.model.files["network.onnx"]), prepare(open_picture(photos[0]), size).pixels

    def decode(photo: Path) -> None:
        picture = open_picture(photo)
        picture.reduced(reduction_for(picture.short_side, size))

    parts = {
        "decode": lambda: list(ordered_map(decode, photos)),
        "network": lambda: list(ordered_map(network, [pixels] * len(photos))),
    }
    times = median_seconds(parts | jobs)
    return {"floor": sum(times.pop(name) for name in parts)} | times


def report(figures: dict[str, float]) -> None:
    machine = f"{platform.machine()}, {usable_cores()} cores"
    print(json.dumps({"machine": machine} | {name: round(value, 3) for name, value in figures.items()}, indent=2))
