"""`train`: from label tables to a model folder."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from retigrade.datasets.load import Data, graded_photos, load_data
from retigrade.datasets.records import EYE_FINDINGS, LabelledPhoto, TableOptions
from retigrade.errors import DataError, RetigradeError
from retigrade.evaluation.ensembling import save_ensemble, score_members
from retigrade.files import Location
from retigrade.models.folder import Model, check_free, load_model, save_model
from retigrade.models.record import Record, load_record, make_run_folder, save_record
from retigrade.progress import log
from retigrade.training.data.corpus import TrainingData, load_training_data
from retigrade.training.hardware import start_accelerator
from retigrade.training.publishing.gate import check_photos_for_gate
from retigrade.training.recipes.plan import ONLY_STAGE, Plan, load_plan
from retigrade.training.recipes.recipe import PARENTS
from retigrade.training.stage import Product, Stage


@dataclass(frozen=True)
class Trained:
    folder: Path
    #: The kept weights' figures on the validation photos.
    validation: dict[str, float | None]
    #: Why the model cannot grade, if training diverged or learned only one grade.
    failure: str | None
    #: Listed photos that were missing or unreadable.
    unreadable: int

    @classmethod
    def of(cls, folder: Path, unreadable: int) -> "Trained":
        manifest = load_model(folder).manifest
        return cls(folder, manifest.training["validation"], manifest.failure, unreadable)


def train(
    data: Data,
    out: Location,
    *,
    recipe: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    from_model: Location | None = None,
    table: TableOptions | None = None,
    overwrite: bool = False,
) -> Trained | None:
    """Train a model into `out`, or resume doing so. Of several processes, all but the first return None."""
    folder = Path(out)
    check_free(folder, overwrite)
    start = load_model(from_model) if from_model is not None else None
    plan = load_plan(recipe or ("fine-tune" if start else "default"), settings, start)
    outside = {stage.learning.teacher for stage in plan.stages.values() if stage.learning.teacher} - plan.stages.keys()
    teachers = {name: load_model(name) for name in sorted(outside)}
    dataset = load_data(data, table)
    photos = graded_photos(dataset, or_findings=(*EYE_FINDINGS, "gradable"))
    if any(stage.publishing.gate == "learn" for stage in plan.stages.values()):
        check_photos_for_gate(photos)
    if all(photo.grade is None for photo in photos):
        raise DataError("the data holds no photo with a grade; add a table that has some, or use --grade-column")
    _check_sources(plan, photos)
    accelerator = start_accelerator()
    run_folder = make_run_folder(folder)
    with only_run(run_folder, accelerator.process_index):
        with accelerator.main_process_first():
            record = Record.union([load_record(model) for model in (start, *teachers.values()) if model])
            # The photos are split once, so that no stage learns from another's validation photos.
            prepared = load_training_data(photos, next(iter(plan.stages.values())), run_folder / "cache", record)
        products = {name: Product.of(model) for name, model in teachers.items()}
        for number, (name, stage) in enumerate(plan.stages.items(), 1):
            named = {role: [products[parent] for parent in stage.learning.parents(role)] for role in PARENTS}
            parents = {role: Product.mean(made) for role, made in named.items() if made}
            if name in plan.starts:
                parents["start"] = Product.of(plan.starts[name])
            with accelerator.main_process_first():
                sized = prepared.at_size(stage.network.size)
            if name != ONLY_STAGE and accelerator.is_main_process:
                log.info("Stage %d of %d: %s", number, len(plan.stages), name)
            place = folder if name == ONLY_STAGE else run_folder / "stages" / name
            products[name] = Stage(place, stage, sized, parents, accelerator).run(overwrite)
        if not accelerator.is_main_process:
            return None
        if ONLY_STAGE not in plan.stages:
            _gather(folder, plan, {name: made.model for name, made in products.items() if made.model}, prepared)
    return Trained.of(folder, prepared.unreadable + len(dataset.missing))


def _check_sources(plan: Plan, photos: list[LabelledPhoto]) -> None:
    """A misspelt source would silently keep its usual weight."""
    found = {photo.source for photo in photos}
    for stage in plan.stages.values():
        if unknown := {*stage.sources, stage.publishing.threshold_source} - found - {""}:
            has = sorted(found - {""}) or "no source column"
            raise DataError(f"the recipe names the source {min(unknown)!r}, but the data has {has}")


def _gather(folder: Path, plan: Plan, models: dict[str, Model], data: TrainingData) -> None:
    """Write the result of a plan's stages."""
    name, last = list(plan.stages.items())[-1]
    if plan.ensemble is None:
        save_record(folder, models[name].manifest.weights_checksum, data.record)
        save_model(folder, models[name].manifest, models[name].files)
        return
    members = {name: models[name] for name in plan.ensemble.members}
    scores = score_members(members, [data.photos[at] for at in data.part("val") if data.grades[at] >= 0])
    fitting = (last.publishing.referral_sensitivity, last.publishing.highest_referral_threshold)
    save_ensemble(folder, members, scores, data.record, plan.ensemble.combination, plan.ensemble.tune_for, *fitting)


@contextmanager
def only_run(run_folder: Path, process: int = 0) -> Iterator[None]:
    try:
        held = FileLock(run_folder / f"process-{process}.lock").acquire(blocking=False)
    except Timeout:
        raise RetigradeError(f"another run is training into {run_folder}") from None
    with held:
        yield
