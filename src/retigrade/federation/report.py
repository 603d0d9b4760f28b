"""The report of a federated run."""

from collections.abc import Sequence
from pathlib import Path

from retigrade.evaluation.metrics import rounded
from retigrade.federation.ledger import History
from retigrade.federation.sums import Sums
from retigrade.files import write_text
from retigrade.models.folder import Model
from retigrade.reports.pages import render
from retigrade.reports.plots import as_svg_url, learning_curves


def write_report(run_folder: Path, history: History, sites: Sequence[str], model: Model) -> Path:
    by_site = {
        site: {
            "rounds": len(updates := [done.updates[site] for done in history.rounds if site in done.updates]),
            "trained_on": sum(updates[-1].photos_by_grade) if updates else 0,
            "validated_on": history.final[site].photos if site in history.final else 0,
            "figures": rounded(history.final[site].figures()) if site in history.final else {},
        }
        for site in sites
    }
    page = render(
        "federation.html",
        model=model,
        history=history,
        rounds=[rounded(figures) for figures in history.figures()],
        sites=by_site,
        matrix=Sums.total(history.final.values()).matrix.astype(int).tolist(),
        curves=as_svg_url(learning_curves(history.figures(), history.best_round, "round")),
    )
    write_text(run_folder / "report.html", page)
    return run_folder / "report.html"
