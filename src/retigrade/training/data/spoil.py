"""Spoiled copies of good photos, for the quality gate to learn from."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Planes = NDArray[np.floating]


def darken(photo: Planes, random: Generator) -> Planes:
    """Take and return RGB in 0-1, as do the others here."""
    level = photo.max(axis=2).mean()
    if random.random() < 0.3:  # an eyelid, or the iris of a small pupil, shades most of the field
        shade = np.clip((_ramp(len(photo), random) - random.uniform(0.25, 0.7)) / random.uniform(0.05, 0.4), 0, 1)
        photo = photo * (shade + random.uniform(0.01, 0.04) / level)
    else:
        photo = photo * random.uniform(0.01, 0.06) / level
    if random.random() < 0.35:  # the flash glares off the cornea or the iris
        arc = np.clip((_ramp(len(photo), random) - random.uniform(0.45, 0.85)) / random.uniform(0.1, 0.5), 0, 1)
        spot = np.exp(
            -((_ramp(len(photo), random) - random.uniform(-0.6, 0.6)) ** 2 + _ramp(len(photo), random) ** 2)
            * random.uniform(8, 80)
        )
        photo = photo + (arc if random.random() < 0.6 else spot) * random.uniform(0.3, 1) * random.uniform(0.6, 1, 3)
    # What is left is the sensor: its tinted black level and its noise.
    floor = random.uniform(0, 0.1) * random.uniform(0.6, 1, 3) * (random.random() < 0.6)
    return np.asarray(photo + floor + random.normal(0, random.uniform(0, 0.008), photo.shape))


def wash_out(photo: Planes, random: Generator) -> Planes:
    """Overexpose it, or veil it in glare."""
    if random.random() < 0.5:  # overexposure, which clips green, where lesions show
        return photo * random.uniform(0.95, 2) / max(float(photo[..., 1].mean()), 0.05) + random.uniform(0, 0.1)
    veil = random.uniform(0.75, 0.95)
    return photo * (1 - veil) + veil * random.uniform(0.65, 1) * random.uniform(0.85, 1, 3)


def blur(photo: Planes, random: Generator) -> Planes:
    """Put it out of focus, or smear it."""
    size = len(photo)
    field = photo.any(axis=2, keepdims=True).astype(np.float32)
    planes = np.concatenate([photo, field], axis=2).astype(np.float32)
    if random.random() < 0.25:  # the eye moved
        reach = round(size * random.uniform(0.03, 0.06))
        kernel = np.zeros((2 * reach + 1,) * 2, np.float32)
        across, down = (np.array(_direction(random)) * reach).astype(int).tolist()
        cv2.line(kernel, (reach - across, reach - down), (reach + across, reach + down), (1,), 3)
        blurred = cv2.filter2D(planes, -1, kernel / kernel.sum())
    else:
        blurred = cv2.GaussianBlur(planes, (0, 0), size * 0.007 * 5 ** random.random())
    # Blur in the eye leaves the field's rim sharp; blur after the camera darkens it.
    rim = np.maximum(blurred[..., 3:], 0.01) if random.random() < 0.6 else 1
    return np.asarray(blurred[..., :3] / rim + random.normal(0, 0.005 * random.random() ** 2, photo.shape))


def miscolour(photo: Planes, random: Generator) -> Planes:
    """A negative, or two channels swapped, as OpenCV hands red and blue over. Only where that plainly shows."""
    red, green, blue = photo.mean(axis=(0, 1))
    plain = {(2, 1, 0): red > 1.6 * blue, (0, 2, 1): green > 1.3 * blue, (1, 0, 2): red > 1.5 * green}
    order = list(plain)[random.choice(3, p=(0.3, 0.55, 0.15))]
    return photo[..., list(order)] if plain[order] and random.random() < 0.9 else 1 - photo


def _direction(random: Generator) -> tuple[float, float]:
    angle = random.uniform(0, 2 * np.pi)
    return np.cos(angle), np.sin(angle)


def _ramp(size: int, random: Generator) -> Planes:
    line, (across, down) = np.linspace(-1, 1, size), _direction(random)
    return (line[None, :] * across + line[:, None] * down)[..., None]
