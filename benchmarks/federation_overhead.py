"""DenseNet-121 with masks on and almost nothing to compute: seconds a round, and the coordinator's memory."""

import csv
import os
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from common import RETIGRADE, parser, report

from retigrade.federation.aggregation import COUNTS, Layout
from retigrade.federation.flare import executor
from retigrade.federation.flare.engine import Engine
from retigrade.federation.flare.job import SiteSettings
from retigrade.federation.flare.reach import why_unreachable
from retigrade.federation.kits import SERVER, make_kits, open_kit
from retigrade.federation.masking import Credentials
from retigrade.federation.site import Contribution, Site, Term

ROUNDS = 6
SETTINGS = ("--set=size=32", "--set=pretrained=false", "--set=rounds=100", "--set=quorum=1")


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


def seconds_a_round(data: Path, folder: Path) -> float:
    """With three sites: transfers, masks, averaging, the checkpoint, and each site's one step and scoring."""
    command = ["federate", "simulate", small_table(data, folder, 3), "--site-column=clinic", "--out", folder / "model"]
    ends = []
    with subprocess.Popen([*RETIGRADE, *command, *SETTINGS], stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            if ", from site-" in line:
                ends.append(time.perf_counter())
            if len(ends) > ROUNDS:
                process.terminate()
    assert len(ends) > ROUNDS, f"the federation stopped: {line}"
    return statistics.median(later - earlier for earlier, later in pairwise(ends))


class StandIn:
    """Sends an update of full size without loading PyTorch, so that twenty sites fit on one machine."""

    def contribute(self, order, shared, progress) -> Contribution:
        lengths = {"count": {COUNTS: 5}, "train": Layout(shared, ()).lengths(), "score": {}}[order.kind]
        terms = {
            name: Term(size, lambda _, size=size: np.full(size, 0.01, np.float32)) for name, size in lengths.items()
        }
        return Contribution(terms, 1)


def stand_in(workspace: Path) -> Site:
    files = ((workspace / "startup" / name).read_bytes() for name in ("client.crt", "client.key", "rootCA.pem"))
    return Site(Credentials.of(*files, SERVER), StandIn(), workspace)


def use_stand_in() -> None:
    executor._site_in = stand_in


def peak_megabytes(sites: int, folder: Path) -> float:
    """The resident memory of `serve`, FLARE's server and the controller together, over three rounds."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        make_kits(folder / "kits", names := [f"site-{n}" for n in range(sites)], *probe.getsockname())
    (folder / "sitecustomize.py").write_text("import federation_overhead\nfederation_overhead.use_stand_in()\n")
    paths = os.pathsep.join([str(folder), str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH", "")])
    command = [*RETIGRADE, "federate", "serve", folder / "kits/coordinator", "--out", folder / "model", *SETTINGS]
    with ExitStack() as stack, (log := folder / "log").open("w") as file:
        serve, peak = stack.enter_context(psutil.Popen(command, stderr=file)), 0
        stack.callback(serve.terminate)
        for kit in (open_kit(folder / "kits" / name, "join") for name in names):
            while why_unreachable(kit) and serve.poll() is None:
                time.sleep(0.2)
            settings = SiteSettings(folder=kit.folder, out=None, budget=folder, fewest_photos=1, allow_unmasked=False)
            with patch.dict(os.environ, PYTHONPATH=paths):
                stack.enter_context(Engine(kit, settings, kit.folder))
        while "Round 3 of 100, from" not in log.read_text():
            assert serve.poll() is None, log.read_text()
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(one.memory_info().rss for one in (serve, *serve.children(recursive=True))))
            time.sleep(0.1)
    return peak / 1e6


def main() -> None:
    data = parser(__doc__).parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        figures = {"a round with 3 sites: seconds": seconds_a_round(data, Path(scratch))}
        for sites in (3, 20):
            figures[f"the coordinator with {sites} sites: peak MB"] = peak_megabytes(sites, Path(scratch, str(sites)))
    report(figures)


if __name__ == "__main__":
    main()
