"""Seconds a round for DenseNet-121 with three sites that have almost nothing to compute."""

import csv
import statistics
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from common import RETIGRADE, parser, report

ROUNDS = 6


def small_table(data: Path, folder: Path) -> Path:
    """Ten training photos and one validation photo for each site."""
    rows = [row for row in csv.DictReader((data / "all.csv").read_text().splitlines()) if row["source"] == "aptos"]
    (folder / "aptos2019").symlink_to(data / "aptos2019")
    lines = (f"{row['image']},{row['grade']},{'val' if n < 3 else 'train'}\n" for n, row in enumerate(rows[:33]))
    (folder / "labels.csv").write_text("image,grade,split\n" + "".join(lines))
    return folder / "labels.csv"


def main() -> None:
    data = parser(__doc__).parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        command = ["federate", "simulate", small_table(data, Path(scratch)), "--out", Path(scratch, "model")]
        settings = ["--sites=3", "--set=size=32", "--set=pretrained=false", "--set=rounds=100"]
        ends = []
        with subprocess.Popen([*RETIGRADE, *command, *settings], stderr=subprocess.PIPE, text=True) as process:
            for line in process.stderr:
                if ", from site-1, site-2, site-3:" in line:
                    ends.append(time.perf_counter())
                if len(ends) > ROUNDS:
                    process.terminate()
    assert len(ends) > ROUNDS, f"the federation stopped: {line}"
    # The whole round: transfers, checks, averaging, the checkpoint, and each site's one step and scoring.
    report({"a whole round: seconds": statistics.median(later - earlier for earlier, later in pairwise(ends))})


if __name__ == "__main__":
    main()
