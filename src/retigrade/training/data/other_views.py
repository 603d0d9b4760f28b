"""Generated pictures of an eye that are not ordinary fundus photographs, for the quality gate to learn from."""

import cv2
import numpy as np
from numpy.random import Generator

from retigrade.training.data.scenes import clouds
from retigrade.training.data.spoil import Planes


def widefield(photo: Planes, random: Generator) -> Planes:
    """A far wider view: the photo is only its middle. Takes and returns RGB in 0-1."""
    size = len(photo)
    side = round(size * random.uniform(0.28, 0.52))
    middle = cv2.resize(photo, (side, side), interpolation=cv2.INTER_AREA)
    # The periphery repeats the photo's vessels, fainter and without a second disc.
    colour = np.median(middle, axis=(0, 1))
    detail = np.clip(photo - cv2.GaussianBlur(photo, (0, 0), size / 80), -0.03, 0.01) * photo.any(2, keepdims=True)
    picture = (colour + np.rot90(detail, int(random.integers(4))) * random.uniform(0.2, 1)).astype(np.float32)
    left, top = ((size - side) * random.uniform(0.25, 0.75, 2)).astype(int)
    fade = np.clip(5 * (1 - _radius(side)), 0, 1) * middle.any(2, keepdims=True)
    window = picture[top : top + side, left : left + side]
    window += (middle - window) * fade
    picture = picture * _shading(size, random)
    picture = picture * (1 - random.uniform(0.1, 0.9) * _radius(size) ** 2).clip(0.05)
    if random.random() < 0.5:  # a scanning laser has no blue, and shows red and green alike
        picture = picture / picture.mean(axis=(0, 1)) * random.uniform((0.25, 0.25, 0), (0.55, 0.5, 0.08))
        return _with_lashes(picture, random) * (_radius(size) < random.uniform(1, 1.4))
    paleness = random.uniform(0, 0.7)  # as an infant's retina is
    return np.asarray((picture + paleness * (picture.mean(2, keepdims=True) - picture)) * (_radius(size) < 1))


def outer_eye(size: int, random: Generator) -> Planes:
    """Lids, sclera, iris and pupil, as a fundus camera shows them from too far away."""
    skin = np.cumprod(random.uniform((0.3, 0.45, 0.5), (0.95, 0.8, 0.9)))
    centre, iris = (size * random.uniform(0.38, 0.62, 2)).astype(int).tolist(), size * random.uniform(0.15, 0.45)
    eye = np.full((size, size, 3), random.uniform(0.6, 1) * random.uniform((1, 0.7, 0.55), (1, 0.95, 0.9)), np.float32)
    tint = random.uniform(0.1, 0.5) * random.uniform((0.6, 0.4, 0.2), (1, 0.9, 1))
    cv2.circle(eye, centre, int(iris), tint.tolist(), -1)
    for angle in random.uniform(0, 2 * np.pi, 80):
        end = (centre + iris * 0.95 * np.array([np.cos(angle), np.sin(angle)])).astype(int).tolist()
        cv2.line(eye, centre, end, (tint * random.uniform(0.7, 1.4)).tolist(), 2)
    reflex = random.uniform(0.4, 1) * random.uniform((0.8, 0.2, 0), (1, 0.6, 0.3)) if random.random() < 0.7 else 0.03
    cv2.circle(eye, centre, int(iris * random.uniform(0.3, 0.8)), (np.ones(3) * reflex).tolist(), -1)
    for _ in range(random.integers(3)):
        glint = (centre + random.normal(0, iris / 5, 2)).astype(int).tolist()
        cv2.circle(eye, glint, int(iris * random.uniform(0.02, 0.1)) + 1, (1, 1, 1), -1)
    opening = np.zeros((size, size, 1), np.float32)
    cv2.ellipse(opening, (centre, (iris * random.uniform(4, 6), iris * random.uniform(1.5, 2.6)), 0), (1,), -1)
    picture = _with_lashes((skin + (eye - skin) * opening) * _shading(size, random), random)
    blurred = cv2.GaussianBlur(picture.astype(np.float32), (0, 0), size * random.uniform(0.001, 0.012))
    return np.asarray(blurred * (_radius(size) < (1 if random.random() < 0.75 else 2)))


def _shading(size: int, random: Generator) -> Planes:
    coarse = clouds(int(random.choice([4, 8, 16, 64])), random).astype(np.float32)
    return np.asarray(0.75 + cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC) / 2)


def _with_lashes(picture: Planes, random: Generator) -> Planes:
    size, canvas = len(picture), np.ascontiguousarray(picture, np.float32)
    shade = [float(random.choice([0.03, 0.7]))] * 3
    for x in random.uniform(0, size, random.integers(40)):
        length = size * random.uniform(0.1, 0.35)
        top, bottom = (0, length) if random.random() < 0.6 else (size, size - length)
        cv2.line(canvas, (int(x), int(top)), (int(x + random.normal(0, size / 20)), int(bottom)), shade, 2, cv2.LINE_AA)
    return canvas


def _radius(size: int) -> Planes:
    line = np.linspace(-1, 1, size, dtype=np.float32)
    return np.asarray(np.hypot(line[None, :], line[:, None])[..., None])
