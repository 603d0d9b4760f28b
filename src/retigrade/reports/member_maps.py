"""A picture of where each member of an ensemble looks, on one photo of each grade."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from retigrade.grades import GRADE_LABELS
from retigrade.reports.pictures import tinted
from retigrade.screening.result import Result


def member_maps(examples: Mapping[int, Result]) -> Figure | None:
    """Grad-CAM of each labelled grade, on its explained result. None where there is nothing to show."""
    grades, results = list(examples), list(examples.values())
    if not results or not results[0].class_maps:
        return None
    rows = ["Photo", *results[0].class_maps]
    plot = Figure((2 * len(grades) + 0.3, 2 * len(rows) + 0.3), layout="constrained")
    grid = plot.subplots(len(rows), len(grades), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for column, grade, result in zip(grid.T, grades, results, strict=True):
        column[0].set_title(f"{grade} · {GRADE_LABELS[grade]}", size=10)
        for axes in column if result.prepared else ():
            axes.imshow(result.prepared and result.prepared.pixels, extent=(0, 1, 1, 0))
        for axes, maps in zip(column[1:], result.class_maps.values(), strict=False):
            heat = np.maximum(maps[grade], 0) / max(float(maps[grade].max()), 1e-30)
            axes.imshow(tinted(heat), extent=(0, 1, 1, 0), interpolation="bilinear")
    for axes, name in zip(grid[:, 0], rows, strict=True):
        axes.set_ylabel(name)
    return plot
