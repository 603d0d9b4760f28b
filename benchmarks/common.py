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

from retigrade.parallel import usable_cores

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


def report(figures: dict[str, float]) -> None:
    machine = f"{platform.machine()}, {usable_cores()} cores"
    print(json.dumps({"machine": machine} | {name: round(value, 3) for name, value in figures.items()}, indent=2))
