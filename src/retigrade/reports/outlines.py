"""Lesion maps -> outlines for a page to draw."""

from collections.abc import Mapping

import cv2
import numpy as np

from retigrade.grading.findings import Findings

#: Paths are drawn in a square of this side, which spans the prepared photo.
SIDE = 256
LESION_LABELS = {
    "microaneurysms": "Microaneurysms",
    "haemorrhages": "Haemorrhages",
    "hard_exudates": "Hard exudates",
    "soft_exudates": "Soft exudates",
    "laser_scars": "Laser scars",
}
# An outline keeps clear of its lesion, so as not to hide it.
_MARGIN = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
# The threshold says whether a photo has the kind at all. If so, weaker cells are outlined too.
_SHARE_OF_THRESHOLD = 0.75


def outlines_of(found: Findings, thresholds: Mapping[str, float]) -> dict[str, str]:
    """An SVG path for each kind of lesion that reaches its threshold."""
    paths = {}
    for kind, cells in found.lesions.items():
        if found.strengths[kind] < thresholds[kind]:
            continue
        marked = (cells >= _SHARE_OF_THRESHOLD * thresholds[kind]) * np.uint8(255)
        smooth = (cv2.resize(marked, (SIDE, SIDE)) > 100).view(np.uint8)
        contours, _ = cv2.findContours(cv2.dilate(smooth, _MARGIN), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        paths[kind] = "".join(f"M{' '.join(map(str, contour.ravel().tolist()))}z" for contour in contours)
    return paths
