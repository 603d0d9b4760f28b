"""Cross-validation: a model for each fold of the patients, their out-of-fold predictions, and their ensemble."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from retigrade.datasets.duplicates import Indices
from retigrade.datasets.records import LabelledPhoto, Split
from retigrade.datasets.splits import assign_splits, members_of, related_groups
from retigrade.errors import DataError
from retigrade.evaluation.evaluate import even_if_failed
from retigrade.evaluation.overlap import caveats_for, was_seen
from retigrade.evaluation.report import EVALUATION_FOLDER, Evaluation, breakdown_of, write_evaluation
from retigrade.evaluation.scoring import Scored, score
from retigrade.files import output_folder
from retigrade.models.folder import Model
from retigrade.models.record import Record
from retigrade.screening.grader import Grader
from retigrade.training.data.corpus import TrainingData, check_enough
from retigrade.training.recipes.recipe import Recipe

OUT_OF_FOLD = "out-of-fold"


def assign_folds(photos: Sequence[LabelledPhoto], groups: Indices, count: int, seed: int) -> Indices:
    """A fold from 0 for each photo. A group stays whole, and each fold gets a like share of each source's grades."""
    units = members_of(groups)
    if len(units) < count:
        raise DataError(f"--folds {count} needs as many patients or groups to divide, found {len(units)}")
    units = [units[at] for at in np.random.default_rng(seed).permutation(len(units))]
    folds, sizes = np.zeros(len(photos), np.intp), np.zeros(count)
    strata: dict[tuple[str, int], Indices] = {}
    for members in sorted(units, key=len, reverse=True):
        stratum = photos[members[0]].source, max(photos[at].grade or 0 for at in members)
        held = strata.setdefault(stratum, np.zeros(count, np.intp))
        folds[members] = fold = np.lexsort((sizes, held))[0]
        held[fold] += len(members)
        sizes[fold] += len(members)
    return folds


class Folds:
    """Divides the training photos. Those that the data puts in `val` or `test` stay there in every fold."""

    def __init__(self, data: TrainingData, count: int, recipe: Recipe, earlier: Record) -> None:
        self._data, self._earlier = data, earlier
        self._groups = related_groups(data.photos, data.fingerprints)
        pool = data.part("train")
        self._folds = np.full(len(data.photos), -1)
        self._folds[pool] = assign_folds(
            [data.photos[at] for at in pool], self._groups[pool], count, recipe.optimizer.seed
        )
        #: What each fold's model is trained on, by its name.
        self.parts = {f"fold-{fold + 1}": self._without(fold, recipe) for fold in range(count)}

    def _without(self, fold: int, recipe: Recipe) -> TrainingData:
        """The fold is the test split: it chooses no epoch and no threshold, which would flatter its predictions."""
        data, splits = self._data, list(self._data.splits)
        for at in np.flatnonzero(self._folds == fold).tolist():
            splits[at] = "test"
        used = [at for at, split in enumerate(splits) if split]
        stated = [replace(data.photos[at], split=splits[at]) for at in used]
        drawn = assign_splits(stated, self._groups[used], recipe.data.validation_share, 0, recipe.optimizer.seed)
        for at, split in zip(used, drawn, strict=True):
            splits[at] = split
        check_enough(data.photos, splits)
        return replace(data, splits=splits, record=self._earlier.extended(data.photos, splits, data.fingerprints))

    def predict(self, models: Sequence[Model]) -> Scored:
        """Each photo's result from the model that never saw it, with the gate off so that all count."""
        data, parts = self._data, []
        for fold, model in enumerate(models):
            photos = [data.photos[at] for at in np.flatnonzero(self._folds == fold)]
            photos = [replace(photo, cells={**photo.cells, "fold": str(fold + 1)}) for photo in photos]
            parts.append(score(photos, Grader(even_if_failed(model), gate=False)))
        return Scored.joined(parts)

    def report(self, folder: Path, predicted: Scored, model: Model, tables: Sequence[Path]) -> Evaluation:
        """Write the out-of-fold evaluation. Photos that a starting model or a teacher has seen are left out."""
        splits: tuple[Split, ...] = ("train", "val")
        is_seen = was_seen(predicted, self._earlier, splits)
        scored = predicted if is_seen.all() else predicted.only(np.flatnonzero(~is_seen))
        caveats = ["The starting model or the teacher has seen all of these photos."] if is_seen.all() else []
        evaluation = Evaluation(
            {
                "model": model.identity,
                "split": OUT_OF_FOLD,
                "by": "photo",
                "gate": False,
                "referral_threshold": None,
                "thresholds": {},
                "held_out": self._earlier.extent == "whole" and not caveats,
                "caveats": caveats + caveats_for(scored.photos, self._earlier),
                "training_record": self._data.record.extent,
                "seen_in_training": len(predicted.photos) - len(scored.photos),
                "missing": 0,
                "unreadable": self._data.unreadable,
                **scored.summary(),
                "breakdown": {"fold": breakdown_of(scored, "fold")},
            }
        )
        with output_folder(folder, EVALUATION_FOLDER) as staged:
            write_evaluation(staged, evaluation, scored, tables, model, cells=["fold"])
        return evaluation
