"""`train`: from label tables to a model folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from accelerate import Accelerator

from retigrade.datasets.load import Data, as_paths, graded_photos, load_data
from retigrade.datasets.records import EYE_FINDINGS, LabelledPhoto, TableOptions
from retigrade.errors import DataError, RetigradeError
from retigrade.evaluation.ensembling import ReferralAim, save_ensemble, score_members
from retigrade.evaluation.overlap import caveats_for
from retigrade.evaluation.report import EVALUATION_FOLDER, Evaluation
from retigrade.files import Location, check_folder
from retigrade.models.folder import Model, load_model, run_folder
from retigrade.models.manifest import MOST_MEMBERS
from retigrade.models.record import Record, load_record
from retigrade.models.saving import check_free, making_model, save_model
from retigrade.progress import log
from retigrade.training.data.corpus import TrainingData, load_training_data
from retigrade.training.folds import OUT_OF_FOLD, Folds
from retigrade.training.hardware import start_accelerator
from retigrade.training.publishing.gate import check_photos_for_gate
from retigrade.training.recipes.plan import ONLY_STAGE, Plan, load_plan
from retigrade.training.recipes.recipe import PARENTS
from retigrade.training.stage import Stage, StageResult


@dataclass(frozen=True)
class Trained:
    """What `train` made."""

    folder: Path
    #: The kept weights' figures on the validation photos.
    validation: dict[str, float | None]
    #: Why the model cannot grade, if training diverged or learned only one grade.
    failure: str | None
    #: Listed photos that were missing or unreadable.
    unreadable: int
    #: Each further reason why `validation` may flatter the model.
    caveats: Sequence[str] = ()
    #: With `folds`: the figures of each photo's prediction by the model that never saw it.
    out_of_fold: Evaluation | None = None

    @classmethod
    def of(cls, folder: Path, unreadable: int) -> Trained:
        """From the saved model."""
        manifest = load_model(folder).manifest
        return cls(folder, manifest.training["validation"], manifest.failure, unreadable)


def train(
    data: Data,
    out: Location,
    *,
    recipe: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    from_model: Location | None = None,
    folds: int | None = None,
    table: TableOptions | None = None,
    overwrite: bool = False,
) -> Trained | None:
    """Train a model into `out`, or resume doing so. With `folds`, it is the ensemble of a cross-validation.

    Of several processes, all but the first return None. Raises RetigradeError for unusable data or settings.
    """
    folder = Path(out)
    check_free(folder, overwrite)
    start = load_model(from_model) if from_model is not None else None
    plan = load_plan(recipe or ("fine-tune" if start else "default"), settings, start)
    most_folds = MOST_MEMBERS // (len(plan.ensemble.members) if plan.ensemble else 1)
    if folds is not None and not 2 <= folds <= most_folds:
        raise RetigradeError(f"expected 2 to {most_folds} folds, found {folds}")
    named = {name for stage in plan.stages.values() for name in stage.learning.parents("teacher")}
    teachers = {name: load_model(name) for name in sorted(named - plan.stages.keys())}
    dataset = load_data(data, table)
    photos = graded_photos(dataset, or_findings=(*EYE_FINDINGS, "gradable"))
    if any(stage.publishing.gate == "learn" for stage in plan.stages.values()):
        check_photos_for_gate(photos)
    if all(photo.grade is None for photo in photos):
        raise DataError("the data holds no photo with a grade; add a table that has some, or use --grade-column")
    _check_sources(plan, photos)
    run = _Run(plan, teachers, accelerator := start_accelerator(), overwrite)
    with making_model(folder, overwrite, accelerator.process_index) as private:
        with accelerator.main_process_first():
            earlier = Record.union([load_record(model) for model in (start, *teachers.values()) if model])
            # The photos are split once, so that no stage learns from another's validation photos.
            first = next(iter(plan.stages.values()))
            prepared = load_training_data(photos, first, private / "cache", earlier, to_fold=bool(folds))
        out_of_fold = None
        if folds:
            out_of_fold = run.cross_validate(folder, prepared, Folds(prepared, folds, first, earlier), as_paths(data))
        else:
            run.train(folder, prepared)
    if not accelerator.is_main_process:
        return None
    trained = Trained.of(folder, prepared.unreadable + len(dataset.missing))
    return replace(trained, caveats=_caveats(prepared, earlier), out_of_fold=out_of_fold)


@dataclass(frozen=True)
class _Run:
    plan: Plan
    teachers: dict[str, Model]
    accelerator: Accelerator
    overwrite: bool

    def train(self, folder: Path, data: TrainingData) -> None:
        plan, accelerator = self.plan, self.accelerator
        results = {name: StageResult.of(model) for name, model in self.teachers.items()}
        for number, (name, stage) in enumerate(plan.stages.items(), 1):
            named = {role: [results[parent] for parent in stage.learning.parents(role)] for role in PARENTS}
            parents = {
                role: StageResult.ensemble(made) if role == "teacher" else StageResult.mean(made)
                for role, made in named.items()
                if made
            }
            if name in plan.starts:
                parents["start"] = StageResult.of(plan.starts[name])
            with accelerator.main_process_first():
                sized = data.at_size(stage.network.size)
            if name != ONLY_STAGE and accelerator.is_main_process:
                log.info("Stage %d of %d: %s", number, len(plan.stages), name)
            place = folder if name == ONLY_STAGE else run_folder(folder) / "stages" / name
            results[name] = Stage(place, stage, sized, parents, accelerator).run(self.overwrite)
        if accelerator.is_main_process and ONLY_STAGE not in plan.stages:
            self._gather(folder, {name: made.model for name, made in results.items() if made.model}, data)

    def cross_validate(self, folder: Path, data: TrainingData, folds: Folds, tables: list[Path]) -> Evaluation | None:
        check_folder(report := run_folder(folder) / OUT_OF_FOLD, EVALUATION_FOLDER)
        places = {name: run_folder(folder) / "folds" / name for name in folds.parts}
        for number, (name, part) in enumerate(folds.parts.items(), 1):
            if self.accelerator.is_main_process:
                log.info("Fold %d of %d", number, len(places))
            self.train(places[name], part)
        if not self.accelerator.is_main_process:
            return None
        models = {name: load_model(place) for name, place in places.items()}
        members = {
            f"{fold}-{name}"[:64] if name else fold: network
            for fold, model in models.items()
            for name, network in (model.members or {"": model}).items()
        }
        predicted = folds.predict(list(models.values()))
        # The report comes first: once the model is there, the same command takes the run as finished.
        evaluation = folds.report(report, predicted, replace(models["fold-1"], identity=folder.resolve().name), tables)
        # With no validation split, every photo is known to some member, and only the predictions are not.
        validation = _graded_validation(data)
        scored = score_members(members, validation) if validation else predicted.with_grades()
        save_ensemble(folder, members, scored, data.record, "mean", None, self._referral_aim())
        return evaluation

    def _gather(self, folder: Path, models: dict[str, Model], data: TrainingData) -> None:
        """Write the result of the plan's stages."""
        if (joined := self.plan.ensemble) is None:
            last = models[list(self.plan.stages)[-1]]
            save_model(folder, last.manifest, last.files, data.record)
            return
        members = {name: models[name] for name in joined.members}
        scored = score_members(members, _graded_validation(data))
        save_ensemble(folder, members, scored, data.record, joined.combination, joined.tune_for, self._referral_aim())

    def _referral_aim(self) -> ReferralAim:
        last = list(self.plan.stages.values())[-1].publishing
        return ReferralAim(
            last.referral_sensitivity, last.highest_referral_threshold, last.referral_specificity, last.threshold_source
        )


def _caveats(data: TrainingData, earlier: Record) -> list[str]:
    photos = [data.photos[at] for at in data.part("val")]
    caveats = caveats_for(photos, earlier)
    if seen := earlier.splits_of(photos, data.fingerprints[data.part("val")]).count("train"):
        caveats.append(f"The starting model or the teacher learned from {seen:,} of these photos or their patients.")
    return caveats


def _graded_validation(data: TrainingData) -> list[LabelledPhoto]:
    return [data.photos[at] for at in data.part("val") if data.grades[at] >= 0]


def _check_sources(plan: Plan, photos: list[LabelledPhoto]) -> None:
    """A misspelt source would silently keep its usual weight."""
    found = {photo.source for photo in photos}
    for stage in plan.stages.values():
        if unknown := {*stage.sources, stage.publishing.threshold_source} - found - {""}:
            has = sorted(found - {""}) or "no source column"
            raise DataError(f"the recipe names the source {min(unknown)!r}, but the data has {has}")
