"""What each of a site's validation photos adds to the sums."""

from collections import defaultdict

import numpy as np
from torch import Tensor

from retigrade.evaluation.thresholds import fitted_on
from retigrade.federation.site import RefusedError
from retigrade.federation.sums import GRADES, METRIC, STRENGTH, grade_row, metric_row, strength_row
from retigrade.grading.probabilities import Floats, softmax
from retigrade.grading.signs import strengths_of
from retigrade.models.tasks import TASKS
from retigrade.training.data.corpus import TrainingData
from retigrade.training.data.labels import Labels
from retigrade.training.networks.network import Network, as_batch
from retigrade.training.recipes.recipe import Recipe
from retigrade.training.validation import Observed, observe, observe_all

#: By term, and then by the position of each photo that feeds it.
Rows = dict[str, dict[int, Floats]]


def validation_rows(network: Network, data: TrainingData, recipe: Recipe, temperature: float) -> Rows:
    """Raises RefusedError where the network's outputs are not numbers."""
    rows: Rows = defaultdict(dict)
    device, positions = next(network.eval().parameters()).device, iter(data.part("val").tolist())

    def look(pixels: Tensor, labels: Labels) -> Observed:
        batch = {name: logits.float().cpu() for name, logits in network(as_batch(pixels.to(device))).items()}
        if not all(logits.isfinite().all() for logits in batch.values()):
            raise RefusedError("diverged", "the shared model gives NaN on its photos")
        for index, at in zip(range(len(pixels)), positions, strict=False):
            outputs, known = ({name: values[index, None] for name, values in of.items()} for of in (batch, labels))
            logits = outputs["grade"][0].numpy()
            if data.grades[at] >= 0:
                rows[GRADES][at] = grade_row(logits, data.grades[at], recipe.publishing.grade_rule, temperature)
            for name, observed in observe(outputs, known).items():
                if name != "grade" and len(observed):
                    rows[METRIC + name][at] = metric_row(observed.numpy())
            tensors = {TASKS[name].tensor: outputs[name][0].numpy() for name in network.tasks}
            for name, strength in strengths_of(tensors, softmax(logits, temperature)).items():
                if fitted_on(name, data.photos[at]):
                    rows[STRENGTH + name][at] = strength_row(strength)
        return {}

    observe_all(look, data, data.part("val"), recipe)
    return rows


def stacked(rows: dict[int, Floats]) -> tuple[list[int], Floats]:
    """The photos' positions, and their rows as one array."""
    return list(rows), np.array(list(rows.values()))
