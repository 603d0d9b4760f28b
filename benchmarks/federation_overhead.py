"""Seconds a round, and the coordinator's memory, for DenseNet-121 with masks on and almost nothing to compute."""

import csv
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from threading import Event, Thread

import psutil
from common import RETIGRADE, parser, report

#: By the number of sites: the rounds that are timed, after a first that is not.
ROUNDS = {3: 6, 20: 1}


def small_table(data: Path, folder: Path, sites: int) -> Path:
    """Ten training photos and one validation photo for each site."""
    rows = [row for row in csv.DictReader((data / "all.csv").read_text().splitlines()) if row["source"] == "aptos"]
    (folder / "aptos2019").symlink_to(data / "aptos2019")
    distinct = list({row["group"]: row for row in rows}.values())[: 11 * sites]
    lines = (
        f"{row['image']},{row['grade']},{'val' if n < sites else 'train'},site-{n % sites}\n"
        for n, row in enumerate(distinct)
    )
    (folder / "labels.csv").write_text("image,grade,split,clinic\n" + "".join(lines))
    return folder / "labels.csv"


def watch_memory(command: psutil.Process, megabytes: list[float], over: Event) -> None:
    """Sample what FLARE's server and the controller hold together."""
    while not over.wait(0.25):
        with suppress(psutil.Error):
            servers = [child for child in command.children() if "fed_server.json" in child.cmdline()]
            megabytes.append(sum(one.memory_info().rss for own in servers for one in (own, *own.children())) / 1e6)


def measure(data: Path, sites: int) -> dict[str, float]:
    """The whole round: transfers, masks, averaging, the checkpoint, and each site's one step and scoring."""
    with tempfile.TemporaryDirectory() as scratch:
        command = ["federate", "simulate", small_table(data, Path(scratch), sites), "--out", Path(scratch, "model")]
        settings = [
            "--site-column=clinic",
            "--set=size=32",
            "--set=pretrained=false",
            "--set=rounds=100",
            "--set=quorum=1",
        ]
        ends, megabytes, over = [], [], Event()
        with subprocess.Popen([*RETIGRADE, *command, *settings], stderr=subprocess.PIPE, text=True) as process:
            Thread(target=watch_memory, args=(psutil.Process(process.pid), megabytes, over), daemon=True).start()
            for line in process.stderr:
                if ", from site-" in line:
                    ends.append(time.perf_counter())
                if len(ends) > ROUNDS[sites]:
                    process.terminate()
        over.set()
    assert len(ends) > ROUNDS[sites], f"the federation stopped: {line}"
    return {
        f"{sites} sites: seconds a round": statistics.median(later - earlier for earlier, later in pairwise(ends)),
        f"{sites} sites: the coordinator's peak MB": max(megabytes),
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--sites", type=int, nargs="+", choices=ROUNDS, default=[3], help="20 need 16 GB of memory")
    chosen = arguments.parse_args()
    report({name: value for sites in chosen.sites for name, value in measure(chosen.data, sites).items()})


if __name__ == "__main__":
    main()
