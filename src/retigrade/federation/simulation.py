"""`federate simulate`: a coordinator and its sites as processes on this machine, on loopback only."""

import json
import pickle
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from retigrade.datasets.load import Data
from retigrade.datasets.records import LabelledPhoto, TableOptions, grade_counts
from retigrade.errors import DataError, RetigradeError
from retigrade.federation.coordinator import Coordinator, federated_recipe
from retigrade.federation.holdings import Division, Holdings
from retigrade.federation.kits import COORDINATOR_FOLDER, make_kits, open_kit
from retigrade.federation.partition import Partition
from retigrade.files import Location, write_text
from retigrade.models.folder import Model, check_free, checksum
from retigrade.models.record import Record, load_record, make_run_folder
from retigrade.progress import log
from retigrade.training.data.corpus import FEWEST_TRAINING_PHOTOS, load_training_data
from retigrade.training.hardware import return_freed_memory, start_accelerator
from retigrade.training.recipes.recipe import Recipe
from retigrade.training.run import Trained, only_run
from retigrade.training.stage import Product, Stage

_LOOPBACK = "127.0.0.1"


def simulate(
    data: Data,
    out: Location,
    *,
    sites: int | None = None,
    partition: Partition | None = None,
    alpha: float = 0.5,
    site_column: str | None = None,
    recipe: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    from_model: Location | None = None,
    table: TableOptions | None = None,
    overwrite: bool = False,
) -> Trained:
    """Several data sets are one site each, unless `sites`, `partition` or `site_column` says how to divide them."""
    folder = Path(out)
    check_free(folder, overwrite)
    chosen, start = federated_recipe(recipe, settings, from_model)
    division = Division(sites, partition, site_column, alpha)
    given, missing = division.read(data, table)
    run_folder = make_run_folder(folder)
    with only_run(run_folder):
        photos = [photo for held in given.values() for photo in held]
        whole = load_training_data(photos, chosen, run_folder / "cache", load_record(start) if start else Record())
        holdings = division.share_out(given, whole, chosen)
        homes = {name: [photo.path.name for photo in held] for name, held in holdings.items()}
        own = holdings.pop(COORDINATOR_FOLDER)
        _show(holdings, run_folder)
        if chosen.federation.server_share:
            start = _starting_model(own, chosen, start, run_folder, overwrite)
        digest = checksum(json.dumps([whole.digest(), homes]).encode())
        _run(folder, chosen, start, holdings, whole.record, digest, overwrite)
    return Trained.of(folder, whole.unreadable + missing)


def _show(holdings: Holdings, run_folder: Path) -> None:
    counts = {name: grade_counts(photo for photo in held if photo.split == "train") for name, held in holdings.items()}
    for name, by_grade in counts.items():
        if sum(by_grade) < FEWEST_TRAINING_PHOTOS:
            raise DataError(
                f"{name} would have {sum(by_grade)} photos to train on, and needs {FEWEST_TRAINING_PHOTOS}; "
                "use more photos, fewer sites or a higher --alpha"
            )
        log.info("%s: %d photos to train on, by grade %s", name, sum(by_grade), by_grade)
    write_text(run_folder / "sites.json", json.dumps(counts) + "\n")


def _starting_model(
    photos: list[LabelledPhoto], recipe: Recipe, start: Model | None, run_folder: Path, overwrite: bool
) -> Model | None:
    log.info("The coordinator trains a starting model on %d photos of its own", len(photos))
    data = load_training_data(photos, recipe, run_folder / "start-cache", Record())
    sources = {"start": Product.of(start)} if start else {}
    made = Stage(run_folder / "start", recipe, data, sources, start_accelerator()).run(overwrite)
    return_freed_memory()
    return made.model


def _run(
    folder: Path,
    recipe: Recipe,
    start: Model | None,
    holdings: Holdings,
    record: Record,
    digest: str,
    overwrite: bool,
) -> None:
    run_folder, processes = make_run_folder(folder), dict[str, subprocess.Popen[bytes]]()

    def watch() -> None:
        if failed := [name for name, process in processes.items() if process.poll()]:
            raise RetigradeError(f"the process of {failed[0]} failed; the same command resumes the run")

    shutil.rmtree(kits := run_folder / "kits", ignore_errors=True)
    with socket.create_server((_LOOPBACK, 0)) as probe:
        make_kits(kits, list(holdings), _LOOPBACK, probe.getsockname()[1])
    kit = open_kit(kits / COORDINATOR_FOLDER, of_coordinator=True)
    coordinator = Coordinator(kit, folder, recipe, start, overwrite, digest, watch)
    with ExitStack() as stack:
        processes |= {name: stack.enter_context(_site_process()) for name in holdings}
        for name, process in processes.items():
            (home := run_folder / "sites" / name).mkdir(parents=True, exist_ok=True)
            assert process.stdin is not None
            pickle.dump((open_kit(kits / name, of_coordinator=False), holdings[name], home), process.stdin)
            process.stdin.flush()
        coordinator.run(_LOOPBACK, record)


@contextmanager
def _site_process() -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own, so that Ctrl-C reaches only the parent, which ends it.
    command = [sys.executable, "-P", "-m", "retigrade.federation.simulated_site"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    try:
        yield process
    finally:
        process.kill()
        with suppress(BrokenPipeError):
            process.communicate()
