"""The quality gate's head, on the early features of a grader."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from retigrade.grading.gate import QUALITY_CLASSES

GRADABLE, NOT_FUNDUS, DARK, WASHED_OUT, BLURRED = range(len(QUALITY_CLASSES))
# Leaving out the last stage keeps the gate cheap where it runs as a second pass.
STAGES = 4

_FAULT_STEPS = 3000
_HAZE_PENALTY = 25
# In Mahalanobis distances of the most unusual real photo; the rest is room for other cameras.
_FARTHEST = 1.4
_FALSE_ALARMS = 0.002  # of clear photos
_STEEPNESS = 20


class QualityHead(nn.Module):
    """Three judges, each of which can refuse a photo.

    Generated faults are plentiful, and get a small network. Really hazy photos are few, and get a linear
    model. A picture unlike anything in training, where both could say anything, is refused for its distance.
    """

    centre: Tensor
    spread: Tensor
    whitening: Tensor
    not_fundus_threshold: Tensor

    def __init__(self, real: Tensor) -> None:
        """Take the features of real photos."""
        super().__init__()
        count = real.shape[1]
        self.register_buffer("centre", real.mean(0))
        self.register_buffer("spread", real.std(0) + 1e-3)
        standard = self._standard(real)
        variances, directions = torch.linalg.eigh(standard.T.cov() + 0.1 * torch.eye(count))
        whitening = directions / variances.sqrt()
        self.register_buffer("whitening", whitening / (standard @ whitening).norm(dim=1).max())
        self.register_buffer("not_fundus_threshold", torch.tensor(0.5))
        self.faults = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(count, 128), nn.ReLU(), nn.Linear(128, len(QUALITY_CLASSES))
        )
        self.haze = nn.Linear(count, 1)

    def forward(self, features: Tensor) -> Tensor:
        """The chance of each of QUALITY_CLASSES."""
        standard = self._standard(features)
        distance = (standard @ self.whitening).norm(dim=1, keepdim=True)
        probabilities: Tensor = self.faults(standard).softmax(1)
        one_hot = torch.eye(len(QUALITY_CLASSES))
        margin = _STEEPNESS * (probabilities[:, NOT_FUNDUS, None] / self.not_fundus_threshold - 1)
        judges = ((NOT_FUNDUS, 20 * (distance - _FARTHEST)), (BLURRED, self.haze(standard)), (NOT_FUNDUS, margin))
        for fault, logit in judges:
            probabilities = probabilities + probabilities[:, :1] * logit.sigmoid() * (
                one_hot[fault] - one_hot[GRADABLE]
            )
        return probabilities

    def fit_faults(self, features: Tensor, classes: Tensor) -> None:
        """Learn which of QUALITY_CLASSES each row of features is."""
        standard = self._standard(features)
        optimizer = torch.optim.AdamW(self.faults.parameters(), weight_decay=0.1)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=_FAULT_STEPS)
        for _ in range(_FAULT_STEPS):
            batch = torch.randint(len(classes), (128,))
            optimizer.zero_grad()
            functional.cross_entropy(self.faults(standard[batch]), classes[batch], label_smoothing=0.01).backward()
            optimizer.step()
            schedule.step()

    @torch.no_grad()
    def fit_not_fundus_threshold(self, held_out: Tensor) -> None:
        """Real pictures that are no ordinary fundus differ from generated ones, so a little doubt must be enough."""
        scores = self.faults.eval()(self._standard(held_out)).softmax(1)[:, NOT_FUNDUS]
        self.not_fundus_threshold = scores.quantile(1 - _FALSE_ALARMS).clamp(0.1, 0.5)

    def fit_haze(self, features: Tensor, haziness: Tensor) -> None:
        """Ridge logistic regression."""
        standard = self._standard(features)
        optimizer = torch.optim.LBFGS(self.haze.parameters(), max_iter=200, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            misfit = functional.binary_cross_entropy_with_logits(self.haze(standard)[:, 0], haziness, reduction="sum")
            total = (misfit + _HAZE_PENALTY * self.haze.weight.square().sum()) / len(haziness)
            total.backward()
            return total

        optimizer.step(loss)

    def _standard(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.spread


def quality_features(photos: Tensor, stages: list[Tensor]) -> Tensor:
    """Each channel's mean and deviation. The colours are added because normalising the input hides them."""
    features = []
    for planes in (photos[..., 4::8, 4::8], *stages[1:STAGES]):
        mean, squares = planes.float().mean((2, 3)), (planes.float() * planes.float()).mean((2, 3))
        features += [mean, ((squares - mean * mean).relu() + 1e-6).log() / 2]
    return torch.cat(features, dim=1)
