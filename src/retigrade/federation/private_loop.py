"""The training loop under differential privacy: DP-SGD, with the patient as its unit."""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from opacus.optimizers import DPOptimizer
from torch import Tensor

from retigrade.datasets.records import LabelledPhoto, Split
from retigrade.errors import DataError
from retigrade.federation.privacy import secret_normal, secret_uniform
from retigrade.training.data.labels import collate
from retigrade.training.loop import Loop
from retigrade.training.recipes.plan import load_recipe


def split_by_patient(photos: list[LabelledPhoto]) -> list[LabelledPhoto]:
    """Give each photo with no split one that follows from its patient alone. Raises DataError where that is unknown.

    `train` balances the grades, so that adding one patient can move others.
    """
    if unknown := [photo for photo in photos if not (photo.patient or photo.group)]:
        raise DataError(
            f"privacy is counted by patient, and that of {unknown[0].path} is not known; add a patient column"
        )
    shares = load_recipe("default").data

    def split_of(photo: LabelledPhoto) -> Split:
        digest = hashlib.sha256(str(photo.group or photo.acquisition.patient_key).encode()).digest()
        draw = int.from_bytes(digest[:4]) / 2**32
        return "val" if draw < shares.validation_share else "test" if 1 - draw <= shares.test_share else "train"

    return [replace(photo, split=photo.split or split_of(photo)) for photo in photos]


def private_steps(
    loop: Loop, steps: range, total: int, patients: Sequence[Sequence[int]], rate: float, noise: float
) -> Iterator[float]:
    """Take those of `total` steps, each on a `rate` share of the patients. Yields 0: the loss would not be private.

    No patient's gradient depends on another's photos: batch norm is frozen, and nothing is pasted or balanced.
    """
    recipe = loop.recipe
    optimizer = _SecretNoise(
        loop.optimizer.optimizer,
        noise_multiplier=noise,
        max_grad_norm=recipe.optimizer.clip_gradients or 1,
        expected_batch_size=recipe.optimizer.batch_size,
    )
    parameters = optimizer.params
    loop.network.eval()
    for step in steps:
        loop.set_rate(step, total)
        optimizer.add([torch.zeros_like(parameter) for parameter in parameters])  # nobody may be drawn
        for patient in np.flatnonzero(secret_uniform(len(patients)) < rate).tolist():
            torch.manual_seed(secrets.randbits(32))
            pixels, labels = collate([loop.data.example(at, recipe) for at in patients[patient]])
            loss = loop.losses(pixels, labels, step / total).mean()
            optimizer.add(torch.autograd.grad(loss, parameters, materialize_grads=True))
        optimizer.add_noise()
        optimizer.scale_grad()
        optimizer.original_optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        yield 0


class _SecretNoise(DPOptimizer):  # type: ignore[misc]
    def add(self, gradients: Sequence[Tensor]) -> None:
        """Clip one patient's gradient and add it, so that memory does not grow with the batch."""
        for parameter, gradient in zip(self.params, gradients, strict=True):
            parameter.grad_sample = gradient.nan_to_num(0, 0, 0)[None]
        self.clip_and_accumulate()

    def add_noise(self) -> None:
        """Opacus's own comes from PyTorch's generator, whose seed can be guessed."""
        for parameter in self.params:
            noise = secret_normal(parameter.numel()) * self.noise_multiplier * self.max_grad_norm
            noisy = parameter.summed_grad.cpu().double() + torch.from_numpy(noise).view(parameter.shape)
            parameter.grad = torch.empty_like(parameter).copy_(noisy)
