"""The evaluation's page."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from retigrade.models.folder import Model
from retigrade.reports.pages import data_url, render
from retigrade.reports.pictures import as_jpeg
from retigrade.reports.plots import as_file, as_svg_url
from retigrade.reports.worklist import Pictures
from retigrade.screening.result import Result


class Mistake(NamedTuple):
    """A photo that got another grade than its label."""

    truth: int
    result: Result
    #: The same result with its pictures, if there are any to show.
    explained: Result | None


def evaluation_page(
    metrics: Mapping[str, Any],
    model: Model,
    data: Sequence[Path],
    roc: Figure | None = None,
    reliability: Figure | None = None,
    member_maps: Figure | None = None,
    mistakes: Sequence[Mistake] = (),
    counts: Mapping[str, int] | None = None,
) -> str:
    """One file, with its pictures inside. `counts` says how many photos were `wrong`, and `missed` referrals."""
    return render(
        "evaluation.html",
        metrics=metrics,
        model=model,
        data=data,
        now=datetime.now(),
        roc=roc and as_svg_url(roc),
        reliability=reliability and as_svg_url(reliability),
        member_maps=member_maps and data_url("image/jpeg", as_file(member_maps, "jpeg")),
        mistakes=[(mistake, _pictures(mistake.explained, model)) for mistake in mistakes],
        counts=counts,
    )


def _pictures(result: Result | None, model: Model) -> Pictures | None:
    if result is None or not result.prepared:
        return None
    return Pictures.of(result, data_url("image/jpeg", as_jpeg(result.prepared.pixels)), model)
