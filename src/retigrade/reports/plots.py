"""Plots for reports."""

import io

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from retigrade.evaluation.metrics import Outcomes, reliability
from retigrade.grades import FIRST_REFERABLE_GRADE
from retigrade.reports.pages import data_url

_BLUE, _ORANGE, _GREY = "#1f5fa8", "#b4530a", "#888888"


def learning_curves(history: list[dict[str, float]], best_epoch: int, unit: str = "epoch") -> Figure:
    plot = Figure((9, 3.5), layout="constrained")
    epochs = [epoch[unit] for epoch in history]
    panels = [names for names in (("train_loss", "val_loss"), ("val_accuracy", "val_kappa")) if names[0] in history[0]]
    for axes, names in zip(plot.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for name, style, colour in zip(names, ("o-", "s--"), (_BLUE, _ORANGE), strict=True):
            axes.plot(epochs, [epoch[name] for epoch in history], style, color=colour, label=name.replace("_", " "))
        axes.axvline(best_epoch, color=_GREY, linestyle=":", label="kept")
        axes.set_xlabel(unit.capitalize())
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return plot


def roc_curves(outcomes: Outcomes) -> Figure:
    plot = _unit_square("Share of the others flagged (1 - specificity)", "Sensitivity")
    axes = plot.axes[0]
    for first, name, style, colour in (
        (FIRST_REFERABLE_GRADE, "Referable", "-", _BLUE),
        (1, "Any retinopathy", "--", _ORANGE),
    ):
        diseased = outcomes.truth >= first
        sides = (outcomes.graded & ~diseased, outcomes.graded & diseased)
        if all(side.any() for side in sides):
            x, y = (np.r_[0, np.bincount(outcomes.ranks[first], side)[::-1].cumsum()] / side.sum() for side in sides)
            axes.plot(x, y, style, color=colour, label=name)
            if first == FIRST_REFERABLE_GRADE:
                axes.plot(*(outcomes.refer[side].mean() for side in sides), "o", color=colour, label="Stored threshold")
    axes.legend(loc="lower right")
    return plot


def reliability_diagram(outcomes: Outcomes) -> Figure:
    plot = _unit_square("Probability stated for the grade", "Share of those grades that were right")
    axes = plot.axes[0]
    photos, stated, right = reliability(outcomes, outcomes.graded.astype(float))
    for count, x, y in zip(photos[photos > 0], stated[photos > 0], right[photos > 0], strict=True):
        axes.plot(x / count, y / count, "o", color=_BLUE)
        axes.annotate(
            f"{count:.0f}", (x / count, y / count), xytext=(-5, 4), textcoords="offset points", ha="right", size=8
        )
    return plot


def as_file(plot: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    plot.savefig(file, format=kind, dpi=120, metadata={"Date": None} if kind == "svg" else None)
    return file.getvalue()


def as_svg_url(plot: Figure) -> str:
    return data_url("image/svg+xml", as_file(plot, "svg"))


def _unit_square(across: str, up: str) -> Figure:
    plot = Figure((4.4, 4.2), layout="constrained")
    axes = plot.add_subplot(xlim=(-0.02, 1.02), ylim=(-0.02, 1.06), xlabel=across, ylabel=up)
    axes.plot((0, 1), (0, 1), ":", color=_GREY, label="Diagonal")
    axes.spines[["top", "right"]].set_visible(False)
    return plot
