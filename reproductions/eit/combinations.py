"""Every way to combine the members, worked out from their cached outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from reproductions.eit.paper import TABLE_5
from reproductions.steps import Figures
from retigrade.datasets.load import load_data
from retigrade.evaluation.ensembling import member_probabilities, score_members
from retigrade.evaluation.metrics import Outcomes, measure
from retigrade.evaluation.report import where_members_look
from retigrade.evaluation.summary import summarise
from retigrade.evaluation.weights import search_weights
from retigrade.files import written_whole
from retigrade.grading.probabilities import combine
from retigrade.models.folder import Model, load_model, run_folder
from retigrade.models.manifest import Combination
from retigrade.screening.grader import Grader


@dataclass(frozen=True)
class Outputs:
    model: Model
    #: The `probabilities`, `truth` and `groups` of each split, as in "val_truth".
    arrays: dict[str, np.ndarray]

    @classmethod
    def of(cls, folder: Path, data: Path) -> Outputs:
        model = load_model(folder)
        cache = run_folder(folder) / f"outputs-{model.identity}.npz"
        if not cache.exists():
            photos, arrays = load_data(data).photos, {}
            for split in ("val", "test"):
                scored = score_members(model.members, [photo for photo in photos if photo.split == split])
                found = {
                    "probabilities": member_probabilities(scored),
                    "truth": scored.outcomes.truth,
                    "groups": scored.groups,
                }
                arrays |= {f"{split}_{name}": values for name, values in found.items()}
            if figure_10 := where_members_look(scored, Grader(model, gate=False)):
                with written_whole(run_folder(folder) / "member-maps.png") as partial:
                    figure_10.savefig(partial, format="png")
            with written_whole(cache) as partial, partial.open("wb") as file:
                np.savez(file, **arrays)
        with np.load(cache) as saved:
            return cls(model, dict(saved))

    def all_tables(self) -> Figures:
        names = list(self.model.members)
        subsets = (subset for count in range(1, 5) for subset in combinations(range(4), count))
        return {
            "subsets": {" + ".join(names[at] for at in subset): self.both_rules(subset) for subset in subsets},
            "in_full": {rule: self._summary(range(4), rule) for rule in ("mean", "vote")},
            "fixed_weights": [
                {
                    split: measure(self._outcomes(split, range(4), row[:4], "mean"))["accuracy"]
                    for split in ("val", "test")
                }
                for row in TABLE_5
            ],
        }

    def both_rules(self, members: Sequence[int] = range(4)) -> Figures:
        def in_brief(summary: Figures) -> Figures:
            names = ("accuracy", "kappa")
            return {name: summary[name] for name in names} | {"intervals": {n: summary["intervals"][n] for n in names}}

        return {"weights": self._weights(members)} | {r: in_brief(self._summary(members, r)) for r in ("mean", "vote")}

    def _weights(self, members: Sequence[int]) -> list[float]:
        """Chosen on the validation photos alone, as the recipe does."""
        manifest, validation = self.model.manifest, self.arrays["val_probabilities"][list(members)]
        return search_weights(
            validation, self.arrays["val_truth"], manifest.grade_rule, manifest.training["tuned_for"]
        ).tolist()

    def _summary(self, members: Sequence[int], rule: Combination) -> Figures:
        weights = self._weights(members) if rule == "mean" else [1 / len(members)] * len(members)
        return summarise(self._outcomes("test", members, weights, rule), self.arrays["test_groups"])

    def _outcomes(self, split: str, members: Sequence[int], weights: Sequence[float], rule: Combination) -> Outcomes:
        each = self.arrays[f"{split}_probabilities"][list(members)]
        probabilities, grades = combine(each, weights, rule, self.model.manifest.grade_rule)
        return Outcomes.all_graded(self.arrays[f"{split}_truth"], grades, probabilities)
