"""The comparison's page."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from retigrade.datasets.predictions import Prediction
from retigrade.datasets.records import LabelledPhoto
from retigrade.datasets.scan import prepared_photo
from retigrade.grades import Action
from retigrade.models.folder import Model
from retigrade.reports.pages import data_url, render
from retigrade.reports.pictures import as_jpeg
from retigrade.reports.plots import as_svg_url

_PHOTOS_SHOWN = 24
_PICTURE_SIDE = 448


class Disputed(NamedTuple):
    """A photo on which the models disagree."""

    photo: LabelledPhoto
    #: By model. One that gives only scores has no action.
    answers: Mapping[str, tuple[Prediction, Action | None]]


def comparison_page(
    comparison: Mapping[str, Any],
    data: Sequence[Path],
    models: Mapping[str, Model],
    roc: Figure | None,
    disputed: Sequence[Disputed],
) -> str:
    """One file, with its pictures inside. It shows the first few of `disputed`."""
    return render(
        "comparison.html",
        comparison=comparison,
        data=data,
        models=models,
        now=datetime.now(),
        roc=roc and as_svg_url(roc),
        disputed=[
            (photo, answers, data_url("image/jpeg", as_jpeg(prepared_photo(photo.path, _PICTURE_SIDE).pixels)))
            for photo, answers in disputed[:_PHOTOS_SHOWN]
        ],
    )
