"""Which simulated site holds which photos."""

import re
from dataclasses import dataclass, replace

import numpy as np

from retigrade.datasets.duplicates import Indices
from retigrade.datasets.load import Data, as_paths
from retigrade.datasets.records import LabelledPhoto, TableOptions
from retigrade.datasets.splits import related_groups
from retigrade.errors import RetigradeError
from retigrade.evaluation.scoring import positions_by_value
from retigrade.federation.join import site_photos
from retigrade.federation.kits import COORDINATOR_FOLDER, check_site_names
from retigrade.federation.partition import Partition, deal, site_shares
from retigrade.grades import GRADE_COUNT
from retigrade.training.data.corpus import TrainingData
from retigrade.training.recipes.recipe import Recipe

Holdings = dict[str, list[LabelledPhoto]]


@dataclass(frozen=True)
class Division:
    """With none of the first three given, each data set is a site, and a single one is split among three."""

    sites: int | None
    partition: Partition | None
    column: str | None
    alpha: float

    def read(self, data: Data, table: TableOptions | None) -> tuple[Holdings, int]:
        """The photos, in one pool or by the sites that the data gives, and how many are missing."""
        is_dealt = self.sites is not None or self.partition is not None
        if is_dealt and self.column:
            raise RetigradeError("--site-column gives the sites, so it takes neither --sites nor --partition")
        loaded = [site_photos(part, table) for part in ([data] if is_dealt or self.column else as_paths(data))]
        names, parts = _numbered(len(loaded)), [photos for photos, _ in loaded]
        if self.column:
            by_value = positions_by_value(parts[0], self.column)
            names = [re.sub(r"[^A-Za-z0-9_]+", "-", value).strip("-_")[:48] for value in by_value]
            parts = [[parts[0][at] for at in positions] for positions in by_value.values()]
        elif len(parts) > 1:  # one hospital's patient 1 is not another's
            parts = [[photo.with_source(name) for photo in part] for name, part in zip(names, parts, strict=True)]
        check_site_names(names if self.column or len(names) > 1 else _numbered(self._count))
        return dict(zip(names, parts, strict=True)), sum(missing for _, missing in loaded)

    def share_out(self, given: Holdings, whole: TrainingData, recipe: Recipe) -> Holdings:
        """`whole` is the given photos in order, split. Test photos go to nobody; the coordinator's come last."""
        random, groups = np.random.default_rng(recipe.optimizer.seed), related_groups(whole.photos, whole.fingerprints)
        homes = np.repeat(np.arange(len(given)), [len(photos) for photos in given.values()])
        names, shares = list(given), None
        if len(given) == 1:
            names, shares = (
                _numbered(self._count),
                site_shares(self.partition or "even", self._count, self.alpha, random),
            )
        training, grades = whole.part("train"), whole.grades.clip(0)  # ungraded photos are dealt as grade 0 is
        if recipe.federation.server_share:
            both = np.array([[1 - recipe.federation.server_share, recipe.federation.server_share]] * GRADE_COUNT)
            is_kept = deal(grades[training], groups[training], both, random) == 1
            homes[training[is_kept]], training = len(names), training[~is_kept]
        if shares is not None:
            for part in (training, whole.part("val")):
                homes[part] = deal(grades[part], groups[part], shares, random)
        return {
            name: _held(whole, np.flatnonzero(homes == home)) for home, name in enumerate([*names, COORDINATOR_FOLDER])
        }

    @property
    def _count(self) -> int:
        return (5 if self.partition == "paper" else 3) if self.sites is None else self.sites


def _numbered(count: int) -> list[str]:
    return [f"site-{number + 1}" for number in range(count)]


def _held(whole: TrainingData, positions: Indices) -> list[LabelledPhoto]:
    pairs = ((whole.photos[at], whole.splits[at]) for at in positions)
    return [replace(photo, split=split) for photo, split in pairs if split in ("train", "val")]
