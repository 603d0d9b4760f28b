"""`federate simulate`: a coordinator and its sites as processes on this machine, on loopback only."""

import json
import shutil
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from retigrade.datasets.load import Data
from retigrade.datasets.records import LabelledPhoto, TableOptions, grade_counts
from retigrade.errors import DataError, RetigradeError
from retigrade.federation.flare.engine import Engine
from retigrade.federation.flare.job import SiteSettings
from retigrade.federation.flare.reach import why_unreachable
from retigrade.federation.holdings import Division, Holdings
from retigrade.federation.join import Policy, with_photos
from retigrade.federation.kits import COORDINATOR_FOLDER, Kit, make_kits, open_kit
from retigrade.federation.ledger import CHECKPOINT_FILE
from retigrade.federation.partition import Partition
from retigrade.federation.plan import Plan, federated_recipe
from retigrade.federation.privacy import Budget
from retigrade.federation.serve import SECONDS_BETWEEN_LOOKS, coordinator_engine
from retigrade.federation.site import GROUPS_FILE
from retigrade.files import Location, is_there, write_text
from retigrade.models.folder import Model, checksum
from retigrade.models.record import Record, load_record
from retigrade.models.saving import check_free, making_model
from retigrade.progress import log
from retigrade.training.data.corpus import FEWEST_TRAINING_PHOTOS, load_training_data
from retigrade.training.hardware import return_freed_memory, start_accelerator
from retigrade.training.recipes.recipe import Recipe
from retigrade.training.run import Trained
from retigrade.training.stage import Stage, StageResult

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
    epsilon: float | None = None,
    masked: bool = True,
    overwrite: bool = False,
) -> Trained:
    """Train a model into `out` as a federation would, or resume doing so.

    Several data sets are one site each, unless `sites`, `partition` or `site_column` says how to divide them. With
    `epsilon`, every site has that privacy budget.
    """
    folder = Path(out)
    check_free(folder, overwrite)
    chosen, start = federated_recipe(recipe, settings, from_model)
    division = Division(sites, partition, site_column, alpha)
    given, missing = division.read(data, table)
    with making_model(folder, overwrite) as run_folder:
        photos = [photo for held in given.values() for photo in held]
        whole = load_training_data(photos, chosen, run_folder / "cache", load_record(start) if start else Record())
        holdings = division.share_out(given, whole, chosen)
        homes = {name: [photo.path.name for photo in held] for name, held in holdings.items()}
        own = holdings.pop(COORDINATOR_FOLDER)
        _show(holdings, run_folder)
        if chosen.federation.server_share:
            start = _starting_model(own, chosen, start, run_folder, overwrite)
        digest = checksum(json.dumps([whole.digest(), homes, epsilon]).encode())
        _run(
            lambda kit: coordinator_engine(
                kit, _LOOPBACK, folder, chosen, start, whole.record, masked, overwrite, digest
            ),
            *(holdings, run_folder, Policy(epsilon, fewest_photos=1, allow_unmasked=not masked)),
        )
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
    sources = {"start": StageResult.of(start)} if start else {}
    made = Stage(run_folder / "start", recipe, data, sources, start_accelerator()).run(overwrite)
    return_freed_memory()
    return made.model


def _run(engine_for: Callable[[Kit], Engine], holdings: Holdings, run_folder: Path, policy: Policy) -> None:
    shutil.rmtree(kits := run_folder / "kits", ignore_errors=True)
    with socket.create_server((_LOOPBACK, 0)) as probe:
        make_kits(kits, list(holdings), _LOOPBACK, probe.getsockname()[1])
    with ExitStack() as stack:
        coordinator = stack.enter_context(engine_for(open_kit(kits / COORDINATOR_FOLDER, "serve")))
        plan, sites = Plan.read(run_folder / "plan"), []
        for name, photos in holdings.items():
            home, kit = run_folder / "sites" / name, open_kit(kits / name, "join")
            settings = SiteSettings(
                folder=home,
                out=None,
                # A simulation spends nobody's privacy, so each run has a new budget.
                budget=home / f"privacy-{plan.run[:16]}.json",
                fewest_photos=policy.fewest_photos,
                allow_unmasked=policy.allow_unmasked,
                # Sites that share a CPU are faster in turn, and need only one site's memory.
                turn=home.with_name("turn.lock"),
            )
            settings = with_photos(settings, photos)
            if not is_there(run_folder / CHECKPOINT_FILE):  # a new run has new sites
                (home / GROUPS_FILE).unlink(missing_ok=True)
            Budget.open(settings.budget, policy.epsilon)
            while why_unreachable(kit) and not coordinator.has_finished():
                time.sleep(SECONDS_BETWEEN_LOOKS)
            sites.append(stack.enter_context(Engine(kit, settings, home, is_quiet=True)))
        try:
            while not coordinator.has_finished():
                _watch(sites, SECONDS_BETWEEN_LOOKS)
        except RetigradeError:
            _watch(sites, 1)  # a site's own error says more than the coordinator's
            raise


def _watch(sites: list[Engine], seconds: float) -> None:
    time.sleep(seconds)
    for site in sites:
        site.has_finished()
