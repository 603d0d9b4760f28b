"""Plots for reports."""

import io
from collections.abc import Mapping
from itertools import cycle

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from retigrade.grading.probabilities import Floats
from retigrade.reports.pages import data_url

_BLUE, _ORANGE, _GREY = "#1f5fa8", "#b4530a", "#888888"
_LINES = (("-", _BLUE), ("--", _ORANGE), ("-.", "#1c6b3c"), (":", "#7b3294"), ("-", "#222222"), ("--", "#b3261e"))


def learning_curves(history: list[dict[str, float]], best_epoch: int, unit: str = "epoch") -> Figure:
    """Loss and validation figures over a run, with the kept epoch marked."""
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


def roc_curves(curves: Mapping[str, tuple[Floats, Floats]], points: Mapping[str, tuple[float, float]]) -> Figure:
    """Each named curve, with its point, if it has one: where the stored threshold lies."""
    plot = _unit_square("Share of the others flagged (1 - specificity)", "Sensitivity")
    axes = plot.axes[0]
    lines = axes.get_lines()
    for (name, curve), (style, colour) in zip(curves.items(), cycle(_LINES)):
        lines += axes.plot(*curve, style, color=colour, label=name.replace("$", r"\$"))
        if name in points:
            axes.plot(*points[name], "o", color=colour)
    lines += axes.plot([], [], "o", color=_GREY, label="Stored threshold") if points else []
    axes.legend(handles=lines, loc="lower right")
    return plot


def reliability_diagram(photos: Floats, stated: Floats, right: Floats) -> Figure:
    """From each bin's count, summed confidence, and count of right grades."""
    plot = _unit_square("Probability stated for the grade", "Share of those grades that were right")
    axes = plot.axes[0]
    for count, x, y in zip(photos[photos > 0], stated[photos > 0], right[photos > 0], strict=True):
        axes.plot(x / count, y / count, "o", color=_BLUE)
        axes.annotate(
            f"{count:.0f}", (x / count, y / count), xytext=(-5, 4), textcoords="offset points", ha="right", size=8
        )
    return plot


def as_file(plot: Figure, kind: str) -> bytes:
    """In that format, such as "svg" or "jpeg"."""
    file = io.BytesIO()
    plot.savefig(file, format=kind, dpi=120, metadata={"Date": None} if kind == "svg" else None)
    return file.getvalue()


def as_svg_url(plot: Figure) -> str:
    """An address that holds the plot itself."""
    return data_url("image/svg+xml", as_file(plot, "svg"))


def _unit_square(across: str, up: str) -> Figure:
    plot = Figure((4.4, 4.2), layout="constrained")
    axes = plot.add_subplot(xlim=(-0.02, 1.02), ylim=(-0.02, 1.06), xlabel=across, ylabel=up)
    axes.plot((0, 1), (0, 1), ":", color=_GREY, label="Diagonal")
    axes.spines[["top", "right"]].set_visible(False)
    return plot
