"""A network's figures on validation photos: for each task, and for each source."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from retigrade.datasets.duplicates import Indices
from retigrade.evaluation.metrics import (
    Metrics,
    Outcomes,
    area_under_roc,
    average_precision,
    headline,
    ranked_probability_score,
    ranks_of,
)
from retigrade.grades import GRADE_COUNT
from retigrade.grading.probabilities import Floats, choose_grade, softmax
from retigrade.grading.signs import peak
from retigrade.models.tasks import TASKS
from retigrade.training.data.corpus import TrainingData
from retigrade.training.data.labels import Labels, collate
from retigrade.training.losses import grading_loss, targets_for
from retigrade.training.networks.heads import Outputs
from retigrade.training.recipes.recipe import Recipe

#: `grade`: every photo's logits. A yes/no task or a kind of lesion: rows of logit and truth. A landmark: its errors.
Observed = dict[str, Tensor]

_BATCH = 8


@torch.no_grad()
def observe_all(
    look: Callable[[Tensor, Labels], Observed], data: TrainingData, positions: Indices, recipe: Recipe
) -> list[Observed]:
    """`look` gets the bytes and labels of a few photos at a time."""
    batches = (positions[start : start + _BATCH] for start in range(0, len(positions), _BATCH))
    return [look(*collate([data.example(at, recipe) for at in batch])) for batch in batches]


def joined(batches: Iterable[Observed]) -> Observed:
    """All batches as one."""
    listed = list(batches)
    return {name: torch.cat([batch[name] for batch in listed]) for name in listed[0]}


def observe(outputs: Outputs, labels: Labels) -> Observed:
    """Keep only what has a true label; a healthy photo's assumed masks are none."""
    observed = {"grade": outputs["grade"]}
    for name, task in TASKS.items():
        if name == "grade" or name not in outputs:
            continue
        logits = outputs[name]
        targets, weights = targets_for(name, logits, labels)
        for at, channel in enumerate(task.channels):
            known = weights[:, at] == 1
            if task.kind == "point":
                found = torch.tensor([peak(each) for each in logits[known, at].numpy()]).view(-1, 2)
                observed[f"{channel}_error"] = (found - labels[name][known, at]).norm(dim=1) / 2
            else:
                metric = f"{name}_auc" if task.kind == "yes_no" else f"{channel}_ap"
                observed[metric] = torch.stack([logits[known, at].flatten(), targets[known, at].flatten()], 1)
    return observed


def validation_metrics(observed: Observed, data: TrainingData, recipe: Recipe, temperature: float = 1) -> Metrics:
    """The `score` is the mean of each source's, so that the largest source does not choose the epoch alone."""
    logits, positions = graded_logits(observed, data)
    logits, truth, sources = logits / temperature, data.grades[positions], data.sources[positions]
    possible = functional.one_hot(torch.from_numpy(truth), GRADE_COUNT)
    parts = {name: sources == name for name in np.unique(sources)}
    scores = [ranked_probability_score(softmax(logits[part]), truth[part]) for part in parts.values()]
    # A source of a few photos must not choose it either.
    weights = [np.sqrt(part.sum()) for part in parts.values()]
    metrics = {
        "loss": float(grading_loss(torch.from_numpy(logits), possible, recipe.learning).mean()),
        "score": float(np.average(scores, weights=weights)),
        **headline(validation_outcomes(logits, truth, recipe)),
        **task_metrics(observed),
    }
    for source, part in parts.items() if len(parts) > 1 else ():
        of_source = headline(validation_outcomes(logits[part], truth[part], recipe))
        metrics |= {f"{name}.{source}": value for name, value in of_source.items()}
    return metrics


def graded_logits(observed: Observed, data: TrainingData) -> tuple[Floats, Indices]:
    """Those of the validation photos that have a grade, and their positions."""
    validation = data.part("val")
    is_graded = data.grades[validation] >= 0
    return observed["grade"].numpy()[is_graded], validation[is_graded]


def task_metrics(observed: Observed) -> Metrics:
    """For all but the grade: AUC, average precision on the map's grid, or median error as a share of the field."""
    metrics = {}
    for name, rows in observed.items():
        if name == "grade" or not len(rows):
            continue
        if rows.ndim == 1:
            metrics[name] = float(rows.median())
        else:
            ranks, truth = ranks_of(rows[:, 0].numpy()), rows[:, 1].numpy() > 0.5
            metric = area_under_roc if name.endswith("_auc") else average_precision
            metrics[name] = metric(ranks, truth, np.ones(len(truth)))
    return metrics


def validation_outcomes(logits: Floats, truth: NDArray[np.int64], recipe: Recipe) -> Outcomes:
    """The grades that the recipe's rule gives, beside the truth."""
    probabilities = softmax(logits)
    return Outcomes.all_graded(truth, choose_grade(probabilities, recipe.publishing.grade_rule), probabilities)
