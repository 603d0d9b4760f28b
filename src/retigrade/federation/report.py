"""The report of a federated run."""

from collections.abc import Sequence
from pathlib import Path

from retigrade.evaluation.metrics import rounded
from retigrade.federation.ledger import History, Scores
from retigrade.files import write_text
from retigrade.models.folder import Model
from retigrade.reports.pages import render
from retigrade.reports.plots import as_svg_url, learning_curves


def write_report(run_folder: Path, history: History, sites: Sequence[str], model: Model) -> Path:
    """Write report.html, and return its path. It has no figure of any one site: the coordinator knows none."""
    page = render(
        "federation.html",
        model=model,
        history=history,
        rounds=[rounded(metrics) for metrics in history.metrics()],
        sites={site: sum(site in done.sites for done in history.rounds) for site in sites},
        matrix=(history.final or Scores()).sums.matrix.astype(int).tolist(),
        curves=as_svg_url(learning_curves(history.metrics(), history.best_round, "round")),
    )
    write_text(run_folder / "report.html", page)
    return run_folder / "report.html"
