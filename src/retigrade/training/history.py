"""A run's metrics log and learning curves."""

import csv
import time
from pathlib import Path

from retigrade.files import written_whole
from retigrade.progress import log
from retigrade.reports.plots import learning_curves
from retigrade.training.fit import State

_CURVES_FILE = "learning-curves.png"
_SECONDS_BETWEEN_SAVES = 10  # drawing can take as long as a short epoch


def show_epoch(state: State, epochs: int, run_folder: Path) -> None:
    """Log the last epoch's figures, and now and then save the history."""
    if state.diverged:
        return
    last = state.history[-1]
    shown = ", ".join(f"{n} {last[f'val_{n}']:.3f}" for n in ("loss", "accuracy", "kappa") if f"val_{n}" in last)
    best = " (best so far)" if state.best_epoch == last["epoch"] else ""
    log.info("Epoch %d of %d: loss %.3f; validation %s%s", last["epoch"], epochs, last["train_loss"], shown, best)
    if aucs := [f"{name.partition('.')[2]} {value:.3f}" for name, value in last.items() if name.startswith("val_auc.")]:
        log.info("Referral AUC: %s", ", ".join(aucs))
    curves = run_folder / _CURVES_FILE
    if not curves.exists() or time.time() - curves.stat().st_mtime > _SECONDS_BETWEEN_SAVES:
        save_history(state.history, state.best_epoch, run_folder)


def save_history(history: list[dict[str, float]], best: int, run_folder: Path, unit: str = "epoch") -> None:
    """Write metrics.csv and learning-curves.png. One that cannot be replaced now catches up next time."""
    try:
        _write(history, best, run_folder, unit)
    except PermissionError as error:  # Windows, while a spreadsheet or a viewer has the file open
        log.warning("%s is not up to date: %s", error.filename2 or error.filename, error.strerror)


def _write(history: list[dict[str, float]], best: int, run_folder: Path, unit: str) -> None:
    with written_whole(run_folder / "metrics.csv") as partial, partial.open("w", newline="") as file:
        writer = csv.DictWriter(file, history[0])
        writer.writeheader()
        writer.writerows({name: round(value, 5) for name, value in epoch.items()} for epoch in history)
    with written_whole(run_folder / _CURVES_FILE) as partial:
        learning_curves(history, best, unit).savefig(partial, format="png", dpi=120)
