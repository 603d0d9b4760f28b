"""Refit a model's calibration and thresholds on a clinic's own photos."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from retigrade.datasets.load import Data, graded_photos, load_data
from retigrade.datasets.records import TableOptions
from retigrade.errors import DataError, RetigradeError
from retigrade.evaluation.calibration import fit_calibration
from retigrade.evaluation.scoring import photos_to_fit_on, score, with_thresholds, without_seen
from retigrade.files import Location
from retigrade.grades import FIRST_REFERABLE_GRADE
from retigrade.grading.probabilities import softmax
from retigrade.models.folder import check_free, save_model
from retigrade.models.manifest import Calibration
from retigrade.models.record import load_record, save_record
from retigrade.screening.grader import Grader

_FEWEST_OF_EACH_KIND = 20


@dataclass(frozen=True)
class Calibrated:
    calibration: Calibration
    #: Listed photos that were missing or unreadable.
    unreadable: int


def calibrate(
    data: Data,
    out: Location,
    *,
    model: Location | None = None,
    sensitivity: float = 0.95,
    table: TableOptions | None = None,
    overwrite: bool = False,
) -> Calibrated:
    """Write a copy of the model to `out`, refitted on the `val` split, or else on all but the `test` split."""
    if not 0.5 <= sensitivity <= 1:
        raise RetigradeError(f"expected a sensitivity from 0.5 to 1, found {sensitivity}")
    folder = Path(out)
    check_free(folder, overwrite)
    grader = Grader.load(model)
    dataset = load_data(data, table)
    photos = photos_to_fit_on(graded_photos(dataset))
    record = load_record(grader.model)
    scored = without_seen(score(photos, grader), record, "train")
    used = scored.only(np.flatnonzero(scored.outcomes.graded))
    truth = used.outcomes.truth
    referable = int((truth >= FIRST_REFERABLE_GRADE).sum())
    if min(referable, len(truth) - referable) < _FEWEST_OF_EACH_KIND:
        raise DataError(
            f"expected at least {_FEWEST_OF_EACH_KIND} gradable photos that are referable and as many that are not, "
            f"found {referable} and {len(truth) - referable}"
        )
    manifest = grader.model.manifest
    logits = np.log(used.outcomes.probabilities + 1e-300) * manifest.calibration.temperature
    calibration = fit_calibration(logits, truth, sensitivity)
    calibration = with_thresholds(
        calibration, manifest.calibration.thresholds, used, softmax(logits, calibration.temperature)
    )
    record = record.extended(used.photos, ["val" for _ in used.photos], used.fingerprints)
    save_record(folder, manifest.weights_checksum, record)
    save_model(folder, manifest.model_copy(update={"calibration": calibration}), grader.model.files)
    return Calibrated(calibration, len(dataset.missing) + len(scored.unreadable()))
