"""`federate serve`: host the coordinator."""

import ipaddress
import pickle
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from retigrade.errors import RetigradeError
from retigrade.federation.flare.engine import Engine
from retigrade.federation.flare.job import HostSettings
from retigrade.federation.kits import Kit, open_kit
from retigrade.federation.ledger import CHECKPOINT_FILE, Ledger
from retigrade.federation.plan import federated_recipe, write_plan
from retigrade.files import Location, written_whole
from retigrade.models.folder import Model
from retigrade.models.record import Record, load_record, make_run_folder
from retigrade.models.saving import check_free, making_model
from retigrade.progress import log
from retigrade.training.hardware import return_freed_memory
from retigrade.training.recipes.recipe import Recipe
from retigrade.training.run import Trained
from retigrade.training.stage import claim

SECONDS_BETWEEN_LOOKS = 0.05

# A run may resume with other values of these.
_PATIENCE_WITH_SITES = {"quorum", "round_timeout", "start_wait"}


def serve(
    kit: Path,
    out: Path,
    *,
    recipe: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    from_model: Location | None = None,
    listen: str | None = None,
    masked: bool = True,
    overwrite: bool = False,
) -> Trained:
    """Coordinate a run into `out`, or resume it. Returns once the sites that are there have the model."""
    opened = open_kit(kit, "serve")
    check_free(out, overwrite)
    chosen, start = federated_recipe(recipe, settings, from_model)
    # The sites' photos are unknown here.
    record = Record.union([Record("none"), *([load_record(start)] if start else [])])
    with making_model(out, overwrite):
        address = listening_address(opened.settings.host, opened.settings.port, listen)
        with coordinator_engine(opened, address, out, chosen, start, record, masked, overwrite) as engine:
            while not engine.has_finished():
                time.sleep(SECONDS_BETWEEN_LOOKS)
    return Trained.of(out, 0)


def listening_address(host: str, port: int, listen: str | None) -> str:
    """Raises RetigradeError where sites could not reach it. FLARE would try for ever, and say nothing."""
    try:
        address = socket.gethostbyname(listen or host)
        socket.create_server((address, port)).close()
    except OSError as error:
        raise RetigradeError(
            f"cannot listen on {listen or host}:{port}: {error.strerror}. "
            "Behind a router, give one of this machine's own addresses with --listen."
        ) from None
    if not listen and host not in (address, "localhost") and ipaddress.ip_address(address).is_loopback:
        raise RetigradeError(
            f"on this machine {host} means {address}, which no other machine can reach. "
            "Add --listen with the address that the sites connect to, or 0.0.0.0 for all."
        )
    return address


def coordinator_engine(
    kit: Kit,
    address: str,
    out: Path,
    recipe: Recipe,
    start: Model | None,
    record: Record,
    masked: bool,
    overwrite: bool,
    data_digest: str | None = None,
) -> Engine:
    """Write the plan of a run, or take up the same run again, and return the engine that will follow it."""
    run_folder = make_run_folder(out)
    identity = recipe.settings("publishing", *_PATIENCE_WITH_SITES) | {"data": data_digest, "masked": masked}
    identity["started_from"] = start.manifest.weights_checksum if start else None
    claim(run_folder / CHECKPOINT_FILE, identity, overwrite)
    if history := Ledger(run_folder).load():
        log.info("Resuming after round %d", len(history.rounds))
    write_plan(run_folder / "plan", recipe, start, masked, start.folder.resolve() if start else None, bool(history))
    return_freed_memory()
    settings = HostSettings(
        plan=run_folder / "plan",
        out=out.resolve(),
        record=run_folder / "plan" / "record.pickle",
        address=address,
        port=kit.settings.port,
        sites=kit.settings.sites,
        quorum=recipe.federation.quorum,
        masked=masked,
        start_wait=recipe.federation.start_wait,
    )
    with written_whole(settings.record) as file:
        file.write_bytes(pickle.dumps(record))
    return Engine(kit, settings, run_folder)
