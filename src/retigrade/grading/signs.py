"""Read a network's heads: lesions, oedema, and where the disc and the fovea lie."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from retigrade.grades import FIRST_SEVERE_GRADE, LESIONS, Eye
from retigrade.grading.findings import Point, View
from retigrade.grading.probabilities import Floats, sigmoid
from retigrade.photos.field import Box

# Laser leaves many scars, so one strong cell is no sign of it.
_LASER_CELLS = 6
# Distances where the field's radius is 1.
_IN_VIEW = 0.85  # from the centre, for enough of the macula to lie inside the field
_CENTRED = 0.55
_DISC_TO_FOVEA = (0.4, 1.1)
# Off the centre, the dim rim of a field with no macula can pass for a fovea.
_PLAIN_OFF_CENTRE = 0.7


def strengths_of(outputs: Mapping[str, Floats], probabilities: Floats) -> dict[str, float]:
    """One probability for each thing that can have a threshold."""
    strengths = {"urgent": float(probabilities[FIRST_SEVERE_GRADE:].sum())}
    logits = {name: outputs[name].max() for name in ("oedema", "other_disease", "eye", "landmarks") if name in outputs}
    if "lesions" in outputs:
        logits |= zip(LESIONS, outputs["lesions"].max(axis=(1, 2)), strict=True)
        logits["laser_scars"] = np.sort(outputs["lesions"][LESIONS.index("laser_scars")], axis=None)[-_LASER_CELLS:][0]
    return strengths | dict(zip(logits, sigmoid(np.array(list(logits.values()))).tolist(), strict=True))


@dataclass(frozen=True)
class Anatomy:
    """Points are where the prepared photo spans -1 to 1, and None if they are not in view."""

    disc: Point | None
    fovea: Point | None
    #: Its peak is too weak to clear an eye.
    is_fovea_faint: bool

    @classmethod
    def of(cls, maps: Floats, threshold: float) -> Self:
        """From the disc's and the fovea's maps of logits."""
        disc, fovea = map(peak, maps)
        disc_strength, fovea_strength = sigmoid(maps.max(axis=(1, 2))).tolist()
        has_disc, is_centred = disc_strength >= threshold, math.hypot(*fovea) <= _CENTRED
        # Disease can hide the fovea; a faint peak at the right distance from the disc still places it.
        fits_disc = has_disc and _DISC_TO_FOVEA[0] <= math.dist(disc, fovea) <= _DISC_TO_FOVEA[1]
        return cls(
            disc if has_disc else None,
            fovea if fovea_strength >= threshold or fits_disc else None,
            is_fovea_faint=fovea_strength < (threshold if is_centred else max(threshold, _PLAIN_OFF_CENTRE)),
        )

    def shows_macula(self, is_diseased: bool) -> bool:
        """Whether the fovea lies well inside the field. A nasal field has faint peaks too, so those clear no eye."""
        is_inside = self.fovea is not None and math.hypot(*self.fovea) <= _IN_VIEW
        return is_inside and (is_diseased or not self.is_fovea_faint)

    @property
    def eye(self) -> Eye | None:
        """The disc lies toward the nose, which is to the right in a right eye's photo."""
        if not (self.disc and self.fovea):
            return None
        across, down = np.subtract(self.disc, self.fovea)
        return None if abs(across) <= abs(down) else "right" if across > 0 else "left"

    @property
    def view(self) -> View:
        """What the photo is centred on."""
        to_disc, to_fovea = (math.hypot(*point) if point else math.inf for point in (self.disc, self.fovea))
        if min(to_disc, to_fovea) > _CENTRED:
            return "other"
        return "macula" if to_fovea <= to_disc else "disc"


def in_photo(point: Point | None, box: Box) -> Point | None:
    """From the prepared photo, which lies at `box`, to shares of the whole photo."""
    left, top, right, bottom = box
    return point and (left + (point[0] + 1) / 2 * (right - left), top + (point[1] + 1) / 2 * (bottom - top))


def peak(logits: Floats) -> Point:
    """The centre of the highest cell's neighbourhood, to a part of a cell, where the map spans -1 to 1."""
    row, column = divmod(int(logits.argmax()), logits.shape[1])
    top, left = max(0, row - 2), max(0, column - 2)
    weights = np.exp(2 * (logits[top : row + 3, left : column + 3] - logits[row, column]))
    y, x = (np.indices(weights.shape) * weights).sum(axis=(1, 2)) / weights.sum() + (top + 0.5, left + 0.5)
    return float(2 * x / logits.shape[1] - 1), float(2 * y / logits.shape[0] - 1)
