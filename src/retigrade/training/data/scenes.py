"""Generated pictures that are not fundus photographs, for the quality gate to learn from."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from retigrade.training.data.spoil import Planes


def scene(size: int, random: Generator) -> Planes:
    """RGB in 0-1. Many are given a retina's colours and round outline, so that neither is enough to pass."""
    draw = (_fallen_leaves, _fallen_leaves, _fallen_leaves, clouds, clouds, _page, _pattern)[random.integers(7)]
    picture: Planes = draw(size, random).astype(np.float32)
    grey = picture.mean(axis=2, keepdims=True)
    if random.random() < 0.5:
        tint = np.cumprod(random.uniform((0.6, 0.35, 0.1), (1.5, 0.9, 0.9)))
        picture = (grey + (picture - grey) * random.uniform(0, 0.4)) * tint
    mean = picture.mean(axis=(0, 1))
    picture = (mean + (picture - mean) * random.uniform(0.25, 1.2)) * random.uniform(0.4, 1.3)
    picture = np.asarray(cv2.GaussianBlur(picture.astype(np.float32), (0, 0), 0.3 * 7 ** random.random()))
    picture = np.clip(picture + random.normal(0, 0.03 * random.random() ** 3, picture.shape), 1 / 255, 1)
    if random.random() < 0.5:
        line = np.linspace(-1, 1, size)
        distance = np.hypot(line[None, :], line[:, None] * random.uniform(0.75, 1))[..., None]
        picture = picture * (distance < 1) * (1 - random.uniform(0, 0.6) * distance**2)
    return np.asarray(picture)


def clouds(size: int, random: Generator) -> Planes:
    """Noise of every scale, from smooth shading to static."""
    roughness = random.uniform(0.35, 1.3)
    total = np.zeros((2, 2, 3), np.float32)
    for octave in range(1, size.bit_length() + 1):
        side = min(2**octave, size)
        noise = random.normal(size=(side, side, 1)) + 0.4 * random.normal(size=(side, side, 3))
        total = (cv2.resize(total, (side, side), interpolation=cv2.INTER_CUBIC) + noise * roughness**octave).astype(
            np.float32
        )
    return np.asarray(0.5 + total / total.std() * random.uniform(0.03, 0.25))


def _fallen_leaves(size: int, random: Generator) -> Planes:
    """Overlapping shapes of all sizes, whose edges and textures are much like an everyday photo's."""
    palette = random.random((random.integers(2, 8), 3))
    palette += (palette.mean(axis=1, keepdims=True) - palette) * random.random()
    canvas = np.empty((size, size, 3), np.float32)
    canvas[:] = palette[0]
    count = int(3 * 150 ** random.random())
    for radius in np.sort(size * 0.5 * 60 ** -random.random(count))[::-1]:
        colour = (palette[random.integers(len(palette))] * random.uniform(0.6, 1.3)).tolist()
        centre = random.uniform(0, size, 2)
        corners = (centre + random.normal(0, radius, (4, 2))).astype(np.int32)
        kind = random.integers(4)
        if kind == 0:
            cv2.fillConvexPoly(canvas, corners, colour)
        elif kind == 1:
            cv2.polylines(canvas, [corners], False, colour, int(random.integers(1, 4)))
        else:
            axes = (2 * radius, 2 * radius * random.uniform(0.2, 1))
            cv2.ellipse(canvas, (centre.tolist(), axes, random.uniform(0, 180)), colour, -1)
    return np.asarray(canvas * (0.5 + clouds(size, random)))


def _page(size: int, random: Generator) -> Planes:
    paper, ink = random.uniform(170, 255, 3), random.uniform(0, 120, 3)
    if random.random() < 0.3:
        paper, ink = ink, paper
    canvas = np.empty((size, size, 3), np.uint8)
    canvas[:] = paper
    height = random.uniform(5, 40)
    for baseline in np.arange(height, size * random.uniform(0.4, 1), height * random.uniform(1.2, 2.5)):
        text = "".join(random.choice(list(string.ascii_letters + " " * 12), random.integers(3, 90)))
        cv2.putText(canvas, text, (size // 20, int(baseline)), int(random.integers(4)), height / 28, ink.tolist())
    return canvas / 255


def _pattern(size: int, random: Generator) -> Planes:
    """Stripes, checks, rings and, at the lowest frequencies, plain colours."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, size)] * 2)
    rate, slant = 0.1 * 800 ** random.random(), random.normal()
    waves = (np.sin(rate * (x + slant * y)), np.sin(rate * x) * np.sin(rate * y), np.sin(rate * np.hypot(x, y)))
    blend = np.clip(waves[random.integers(3)] * 20 ** random.random(), -1, 1)[..., None] / 2 + 0.5
    return np.asarray(random.random(3) * blend + random.random(3) * (1 - blend))
