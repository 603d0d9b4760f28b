"""`federate simulate`: a coordinator and its sites as processes on this machine, on loopback only."""

import json
import pickle
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from retigrade.datasets.load import Data, as_paths, graded_photos, load_data
from retigrade.datasets.records import LabelledPhoto, TableOptions, grade_counts
from retigrade.datasets.splits import related_groups
from retigrade.errors import DataError, RetigradeError
from retigrade.evaluation.scoring import positions_by_value
from retigrade.federation.coordinator import Coordinator, federated_recipe
from retigrade.federation.kits import COORDINATOR_FOLDER, check_site_names, make_kits, open_kit
from retigrade.federation.local import FEWEST_PHOTOS
from retigrade.federation.partition import Partition, deal, site_shares
from retigrade.files import Location, write_text
from retigrade.grades import GRADE_COUNT
from retigrade.models.folder import Model, check_free, checksum
from retigrade.models.record import Record, load_record, make_run_folder
from retigrade.progress import log
from retigrade.training.data import TrainingData, load_training_data
from retigrade.training.hardware import return_freed_memory, start_accelerator
from retigrade.training.recipe import Recipe
from retigrade.training.run import Trained, only_run
from retigrade.training.stage import Product, Stage

_LOOPBACK = "127.0.0.1"
_SITE_CELL = "simulated site"  # no table's column has such a key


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
    random = np.random.default_rng(chosen.seed)
    if site_column and (sites is not None or partition):
        raise RetigradeError("--site-column gives the sites, so it takes neither --sites nor --partition")
    is_dealt = not site_column and (sites is not None or partition is not None or len(as_paths(data)) == 1)
    if is_dealt:
        names = [f"site-{n + 1}" for n in range((5 if partition == "paper" else 3) if sites is None else sites)]
        check_site_names(names)
        shares = site_shares(partition or "even", len(names), alpha, random)
    photos, missing = _read(data, table, site_column, by_data_set=not is_dealt and not site_column)
    run_folder = make_run_folder(folder)
    with only_run(run_folder):
        whole = load_training_data(photos, chosen, run_folder / "cache", load_record(start) if start else Record())
        groups = related_groups(whole.photos, whole.fingerprints)
        homes = np.array([photo.cells.get(_SITE_CELL, "") for photo in whole.photos], object)
        names = names if is_dealt else list(dict.fromkeys(homes))
        for split in ("train", "val"):
            part = whole.part(split)
            if split == "train" and chosen.server_share:
                both = np.array([[1 - chosen.server_share, chosen.server_share]] * GRADE_COUNT)
                is_kept = deal(whole.grades[part], groups[part], both, random) == 1
                homes[part[is_kept]], part = COORDINATOR_FOLDER, part[~is_kept]
            if is_dealt:
                homes[part] = np.array(names)[deal(whole.grades[part], groups[part], shares, random)]
        holdings = {name: _held(whole, homes == name) for name in names}
        _show(holdings, run_folder)
        if chosen.server_share:
            start = _starting_model(_held(whole, homes == COORDINATOR_FOLDER), chosen, start, run_folder, overwrite)
        digest = checksum(f"{whole.digest()}{homes.tolist()}".encode())
        _run(folder, chosen, start, holdings, whole.record, digest, overwrite)
    return Trained.of(folder, whole.unreadable + missing)


def _read(
    data: Data, table: TableOptions | None, column: str | None, by_data_set: bool
) -> tuple[list[LabelledPhoto], int]:
    """The photos, with their site where the data gives it, and how many are missing."""
    datasets = [load_data(part, table) for part in (as_paths(data) if by_data_set else [data])]
    parts = {f"site-{number}": graded_photos(dataset) for number, dataset in enumerate(datasets, 1)}
    if column:
        by_value = positions_by_value(parts["site-1"], column)
        names = [re.sub(r"[^A-Za-z0-9_]+", "-", value).strip("-_")[:48] for value in by_value]
        check_site_names(names)
        parts = {
            name: [parts["site-1"][at] for at in part] for name, part in zip(names, by_value.values(), strict=True)
        }
    photos = [
        # One hospital's patient 1 is not another's.
        replace(photo, cells={**({"source": name} if by_data_set else {}), **photo.cells, _SITE_CELL: name})
        for name, part in parts.items()
        for photo in part
    ]
    return photos, sum(len(dataset.missing) for dataset in datasets)


def _held(whole: TrainingData, is_here: Any) -> list[LabelledPhoto]:
    """Test photos go to nobody."""
    pairs = ((whole.photos[at], whole.splits[at]) for at in np.flatnonzero(is_here))
    return [replace(photo, split=split) for photo, split in pairs if split in ("train", "val")]


def _show(holdings: dict[str, list[LabelledPhoto]], run_folder: Path) -> None:
    counts = {name: grade_counts(photo for photo in held if photo.split == "train") for name, held in holdings.items()}
    for name, by_grade in counts.items():
        if sum(by_grade) < FEWEST_PHOTOS:
            raise DataError(
                f"{name} would have {sum(by_grade)} photos to train on, and needs {FEWEST_PHOTOS}; "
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
    holdings: dict[str, list[LabelledPhoto]],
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
