"""Refit a model's calibration and thresholds on a clinic's own photos."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from retigrade.datasets.load import Data, graded_photos, load_data
from retigrade.datasets.records import TableOptions
from retigrade.datasets.splits import assign_splits
from retigrade.errors import DataError, RetigradeError
from retigrade.evaluation.calibration import fit_calibration, loosened_on_evidence
from retigrade.evaluation.overlap import caveats_for, was_seen, without_seen
from retigrade.evaluation.scoring import Scored, photos_to_fit_on, score
from retigrade.evaluation.summary import Summary
from retigrade.evaluation.thresholds import refit_thresholds
from retigrade.files import Location
from retigrade.grades import FIRST_REFERABLE_GRADE
from retigrade.grading.probabilities import softmax
from retigrade.models.manifest import Calibration
from retigrade.models.record import Record, load_record
from retigrade.models.saving import making_model, save_model
from retigrade.screening.grader import Grader

_FEWEST_OF_EACH_KIND = 20
_TEST_SHARE, _LEAST_TEST_SHARE = 0.25, 0.1


@dataclass(frozen=True)
class Calibrated:
    """What `calibrate` fitted, and what that changed."""

    calibration: Calibration
    #: The one that the model had.
    earlier: Calibration
    #: Figures on the test part, on which nothing was fitted.
    before: Summary
    after: Summary
    #: Each reason why those may flatter the model.
    caveats: list[str]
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
    """Write a copy of the model to `out`, refitted on the `val` split, or else on all but a test part.

    Raises RetigradeError with under 20 referable photos, or 20 others, that the model did not learn from.
    """
    if not 0.5 <= sensitivity <= 1:
        raise RetigradeError(f"expected a sensitivity from 0.5 to 1, found {sensitivity}")
    with making_model(folder := Path(out), overwrite):
        grader = Grader.load(model)
        manifest, record = grader.model.manifest, load_record(grader.model)
        dataset = load_data(data, table)
        photos = graded_photos(dataset)
        scored = score(photos_to_fit_on(photos) + [photo for photo in photos if photo.split == "test"], grader)
        fitting, test = _divide(without_seen(scored, record, "train"), record)
        calibration = _refit(manifest.calibration, fitting, sensitivity)
        refitted = replace(grader.model, manifest=manifest.model_copy(update={"calibration": calibration}))
        caveats = caveats_for(test.photos, record)
        if (is_seen := was_seen(test, record, ["val"])).all():
            caveats.append("The earlier thresholds were chosen on these photos.")
        else:
            test = test.only(np.flatnonzero(~is_seen))
        before, after = test.summary(), score(test.photos, Grader(refitted)).summary()
        record = record.extended(fitting.photos, ["val" for _ in fitting.photos], fitting.fingerprints)
        record = record.extended(test.photos, ["test" for _ in test.photos], test.fingerprints)
        save_model(folder, refitted.manifest, refitted.files, record)
    unreadable = len(dataset.missing) + len(scored.unreadable())
    return Calibrated(calibration, manifest.calibration, before, after, caveats, unreadable)


def _divide(scored: Scored, record: Record) -> tuple[Scored, Scored]:
    """The graded photos to fit on, and the test part: the data's or the record's, or else drawn by patient."""
    is_kept = np.array([photo.split == "test" for photo in record.fill_splits(scored.photos, scored.fingerprints)])
    truth = scored.outcomes.truth[scored.outcomes.graded & ~np.isin(scored.groups, scored.groups[is_kept])]
    referable = int((truth >= FIRST_REFERABLE_GRADE).sum())
    if min(referable, len(truth) - referable) < _FEWEST_OF_EACH_KIND:
        raise DataError(
            f"expected at least {_FEWEST_OF_EACH_KIND} gradable photos that are referable and as many that are not, "
            f"found {referable} and {len(truth) - referable} that the model neither learned from nor keeps for testing"
        )
    is_test = is_kept.copy()
    if is_kept.mean() < _LEAST_TEST_SHARE:
        unsplit = [replace(photo, split=None) for photo in scored.photos]
        is_test |= np.array(assign_splits(unsplit, scored.groups, 0, _TEST_SHARE, seed=0)) == "test"
    if not is_test.any():
        raise DataError("these photos are of too few patients or groups to keep some for testing")
    is_fitted = scored.outcomes.graded & ~np.isin(scored.groups, scored.groups[is_test])
    return scored.only(np.flatnonzero(is_fitted)), scored.only(np.flatnonzero(is_test))


def _refit(earlier: Calibration, scored: Scored, sensitivity: float) -> Calibration:
    outcomes = scored.outcomes
    logits = np.log(outcomes.probabilities + 1e-300) * earlier.temperature
    fitted = fit_calibration(logits, outcomes.truth, sensitivity)
    probabilities = softmax(logits, fitted.temperature)
    was, now = (each[:, FIRST_REFERABLE_GRADE:].sum(axis=1) for each in (outcomes.probabilities, probabilities))
    # Under a sharper temperature the same number would refer fewer photos.
    alike = np.interp(earlier.referral_threshold, np.r_[0, np.sort(was), 1], np.r_[0, np.sort(now), 1])
    threshold = loosened_on_evidence(
        fitted.referral_threshold,
        min(earlier.referral_threshold, round(float(alike), 4)),
        now[outcomes.truth >= FIRST_REFERABLE_GRADE],
        sensitivity,
    )
    others = refit_thresholds(earlier.thresholds, scored.photos, scored.strengths(probabilities), cautious=True)
    return fitted.model_copy(update={"referral_threshold": threshold, "thresholds": others})
