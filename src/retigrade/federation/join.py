"""`federate join`: check a site's photos, and host its side of the federation."""

import pickle
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from retigrade.datasets.load import Data, graded_photos, load_data
from retigrade.datasets.records import EYE_FINDINGS, LabelledPhoto, TableOptions, grade_counts
from retigrade.federation.flare.engine import DisconnectedError, Engine
from retigrade.federation.flare.job import SiteSettings
from retigrade.federation.flare.reach import why_unreachable
from retigrade.federation.kits import Kit, open_kit
from retigrade.federation.local import site_data
from retigrade.federation.privacy import Budget
from retigrade.federation.serve import SECONDS_BETWEEN_LOOKS
from retigrade.federation.site import SENT_FILE
from retigrade.files import written_whole
from retigrade.models.record import make_run_folder
from retigrade.models.saving import making_model
from retigrade.progress import NowAndThen, log
from retigrade.training.recipes.plan import load_recipe
from retigrade.training.run import Trained

#: In a site's kit, so that it outlasts any one run.
BUDGET_FILE = "privacy.json"


@dataclass(frozen=True)
class Policy:
    """What a site's operator allows."""

    #: A privacy budget for each patient. Once set, it holds in later runs too.
    epsilon: float | None = None
    delta: float | None = None
    #: Nothing that rests on fewer photos is summed.
    fewest_photos: int = 5
    allow_unmasked: bool = False


def join(
    kit: Path,
    data: Data,
    out: Path,
    *,
    table: TableOptions | None = None,
    policy: Policy | None = None,
    overwrite: bool = False,
) -> Trained:
    """Take part until the finished model is in `out`. Waits for a coordinator that is away."""
    opened = open_kit(kit, "join")
    with making_model(out, overwrite):
        why_unreachable(opened)  # a kit that cannot be used should fail before the photos are read
        photos, missing = site_photos(data, table)
        settings, unreadable = check_site(photos, opened.folder, out, policy or Policy())
        while not _take_part(opened, with_photos(settings, photos)):
            pass
    return Trained.of(out, unreadable + missing)


def site_photos(data: Data, table: TableOptions | None) -> tuple[list[LabelledPhoto], int]:
    """Those with any label, and how many more are listed but missing."""
    dataset = load_data(data, table)
    return graded_photos(dataset, or_findings=(*EYE_FINDINGS, "gradable")), len(dataset.missing)


def check_site(photos: list[LabelledPhoto], kit: Path, out: Path, policy: Policy) -> tuple[SiteSettings, int]:
    """Read every photo, and set the budget. Returns the site's settings, and how many photos are unreadable."""
    run_folder, budget_file = make_run_folder(out), kit.resolve() / BUDGET_FILE
    is_private = Budget.holds(budget_file, policy.epsilon)
    data = site_data(photos, run_folder, load_recipe("fedddr").network.size, policy.fewest_photos, is_private)
    usable = grade_counts(photo for photo, split in zip(data.photos, data.splits, strict=True) if split)
    log.info("The data is usable: %d graded photos, by grade %s", sum(usable), usable)
    if budget := Budget.open(budget_file, policy.epsilon, policy.delta):
        log.info("Privacy: %s", budget)
    log.info("All that is sent is recorded in %s", run_folder / SENT_FILE)
    settings = SiteSettings(
        folder=run_folder,
        out=out.resolve(),
        budget=budget_file,
        fewest_photos=policy.fewest_photos,
        allow_unmasked=policy.allow_unmasked,
    )
    return settings, data.unreadable


def with_photos(settings: SiteSettings, photos: list[LabelledPhoto]) -> SiteSettings:
    """Hand the photos to the executor's process, which starts anew with each job, in another working folder."""
    photos = [
        replace(
            photo,
            path=photo.path.absolute(),
            findings={
                name: value.absolute() if isinstance(value, Path) else value for name, value in photo.findings.items()
            },
        )
        for photo in photos
    ]
    with written_whole(file := settings.folder / "photos.pickle") as partial:
        partial.write_bytes(pickle.dumps(photos))
    return settings.model_copy(update={"photos": file})


def _take_part(kit: Kit, settings: SiteSettings) -> bool:
    """False where the connection was lost."""
    line = NowAndThen(at_once=True)
    while cause := why_unreachable(kit):
        if line.is_due():
            log.info("%s; trying again", cause)
        time.sleep(1)
    log.info("Connecting to the coordinator")
    with suppress(DisconnectedError), Engine(kit, settings, settings.folder) as engine:
        while not engine.has_finished():
            time.sleep(SECONDS_BETWEEN_LOOKS)
        return True
    return False
