"""Find the camera's field of view: an ellipse, often with flat sides."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from retigrade.photos.picture import Pixels

Box = tuple[float, float, float, float]
_Points = NDArray[np.floating]

_SMALLEST_SHARE_OF_FRAME = 0.08
_SMALLEST_SIDE = 16
_SECOND_FIELD = 0.2  # of the largest one's area; captions are smaller
_WIDEST = 1.75  # two fields that touch make one shape, wider than any camera's frame
_EDGES = (slice(0, 4), slice(-4, None))
_OUTLINE_POINTS = 192
# Fixed draws: the same photo always gives the same field.
_TRIAL_POINTS = np.random.default_rng(0).integers(0, 1 << 16, (96, 4))


@dataclass(frozen=True)
class Field:
    """The part of `ellipse` inside `box`; both are left, top, right, bottom in pixels."""

    box: Box
    ellipse: Box | None
    #: The picture holds a second field.
    has_others: bool = False

    @property
    def short_side(self) -> float:
        """Of the box, in pixels."""
        left, top, right, bottom = self.box
        return min(right - left, bottom - top)

    @property
    def coverage(self) -> float:
        """The share of the ellipse's own box that is in view."""
        return _area(self.box) / _area(self.ellipse or self.box)


def _area(box: Box) -> float:
    return float((box[2] - box[0]) * (box[3] - box[1]))


def find_field(pixels: Pixels) -> Field | None:
    """Return None where nothing stands out from the surround, as in a blank frame."""
    field = _find_outermost(pixels)
    if field is None or field.ellipse:
        return field
    # A rectangle inside margins may be a whole photo, with a surround of its own.
    left, top, right, bottom = (int(edge) for edge in np.add(field.box, (2, 2, -2, -2)))
    inner = _find_outermost(pixels[top:bottom, left:right])
    if inner is None or inner.ellipse is None or inner.short_side < field.short_side / 2:
        return field
    return Field(_moved(inner.box, left, top), _moved(inner.ellipse, left, top), inner.has_others or field.has_others)


def _moved(box: Box, right: int, down: int) -> Box:
    return box[0] + right, box[1] + down, box[2] + right, box[3] + down


def _find_outermost(pixels: Pixels) -> Field | None:
    if min(pixels.shape[:2]) < _SMALLEST_SIDE:
        return None
    lit = _lit_area(pixels)
    outlines, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if not outlines:
        return None
    *others, largest = sorted(outlines, key=cv2.contourArea)
    outline = np.asfortranarray(largest[:, 0] + 0.5, float)  # NumPy reduces along a long first axis far faster so
    if np.ptp(outline, axis=0).min() < max(_SMALLEST_SIDE, _SMALLEST_SHARE_OF_FRAME * min(lit.shape)):
        return None
    field = _fit_field(outline)
    is_round = (
        _is_round(other) for other in others if cv2.contourArea(other) > _SECOND_FIELD * cv2.contourArea(largest)
    )
    sides = np.ptp(outline, axis=0)
    return replace(field, has_others=any(is_round) or bool(sides.max() > _WIDEST * sides.min()))


def _is_round(outline: NDArray[Any]) -> bool:
    """A bar of text beside the photo is no second eye."""
    sides = np.ptp(outline[:, 0], axis=0)
    return bool(sides.max() < _WIDEST * sides.min() and cv2.contourArea(outline) < 0.96 * sides.prod())


def _fit_field(outline: _Points) -> Field:
    ellipse = _fit_ellipse(outline)
    if ellipse is None:
        return Field(_bounds(outline), None)
    # Drop what sticks out: the camera's notch, a caption that touches the field.
    centre, radii = ellipse
    inside = outline[np.hypot(*((outline - centre) / radii).T) < 1 + 1.5 / radii.min()]
    left, top, right, bottom = _bounds(np.asfortranarray(inside))
    low, high = centre - radii - 0.5, centre + radii + 0.5
    box = (max(left, low[0]), max(top, low[1]), min(right, high[0]), min(bottom, high[1]))
    return Field(box, (low[0], low[1], high[0], high[1]))


def _bounds(points: _Points) -> Box:
    low, high = points.min(axis=0) - 0.5, points.max(axis=0) + 0.5
    return low[0], low[1], high[0], high[1]


def _lit_area(pixels: Pixels) -> NDArray[Any]:
    """Mask what is neither a black, white or grey surround nor as thin as lettering."""
    red, green, blue = (np.asarray(plane, np.uint8) for plane in cv2.split(pixels))
    brightest = np.maximum(np.maximum(red, green), blue)
    black = 0.0
    # A caption may cover a corner, so two corners must agree on the surround.
    corners = np.median([pixels[y, x].reshape(-1, 3) for y in _EDGES for x in _EDGES], axis=1)
    levels = np.sort(corners[np.ptp(corners, axis=1) <= 8].max(axis=1))
    if len(levels) >= 2:
        level = float(levels[(len(levels) - 1) // 2])
        if level <= 40:
            black = level
        else:
            darkest = np.minimum(np.minimum(red, green), blue)
            brightest *= (darkest < level - 20) | (brightest > level + 20) | (brightest - darkest > 16)
    counts = np.bincount(brightest[::4, ::4].ravel(), minlength=256) * (np.arange(256) > black + 5)
    typical = _upper_quartile(counts) if counts.any() else black
    lit = brightest > int(black + max(5.0, 0.12 * (typical - black)))
    stroke = max(3, min(lit.shape) // 60) | 1
    return cv2.morphologyEx(lit.view(np.uint8), cv2.MORPH_OPEN, np.ones((stroke, stroke), np.uint8))


def _upper_quartile(counts: NDArray[np.intp]) -> float:
    """As np.percentile gives it, from how often each level occurs."""
    rank = 0.75 * (counts.sum() - 1)
    below, above = np.searchsorted(counts.cumsum(), (np.floor(rank), np.ceil(rank)), side="right")
    return float(below + (above - below) * (rank % 1))


def _fit_ellipse(outline: _Points) -> tuple[_Points, _Points] | None:
    """Centre and radii of the upright ellipse that most of the curved outline lies on (RANSAC)."""
    low, high = outline.min(axis=0), outline.max(axis=0)
    curved = outline[((outline > low + 1) & (outline < high - 1)).all(axis=1)]
    if len(curved) < 0.1 * len(outline):
        return None
    middle, scale = (low + high) / 2, (high - low).max() / 2
    points = (curved[np.linspace(0, len(curved) - 1, _OUTLINE_POINTS).astype(int)] - middle) / scale
    # a x^2 + b y^2 + c x + d y = 1, where an error of e is about e / 2 of the radius.
    terms = np.hstack([points**2, points])
    trials = _conics_through(terms[_TRIAL_POINTS % _OUTLINE_POINTS])
    tolerance = max(0.016, 2 / scale)
    conic = trials[np.minimum(np.abs(terms @ trials.T - 1), tolerance).sum(axis=0).argmin()]
    for _ in range(3):
        agrees = np.abs(terms @ conic - 1) < tolerance
        if agrees.mean() < 0.35:
            return None
        conic = _conics_through(terms[agrees])
    squares, slopes = conic[:2], conic[2:]
    if squares.min() <= 0:
        return None
    centre = -slopes / (2 * squares)
    radii = np.sqrt((1 + (squares * centre**2).sum()) / squares)
    centre, radii = centre * scale + middle, radii * scale
    # An ellipse that would cut away part of the retina is worse than none.
    kept = np.hypot(*((outline - centre) / radii).T) < 1.03
    return (centre, radii) if kept.mean() >= 0.6 and radii.max() < 2 * scale else None


def _conics_through(terms: _Points) -> _Points:
    """By least squares. The ridge is for trials that drew a point twice."""
    return np.asarray(np.linalg.solve(terms.mT @ terms + 1e-13 * np.eye(4), terms.sum(axis=-2)[..., None])[..., 0])
