"""`ensemble`: join saved models into one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np

from retigrade.datasets.load import Data, graded_photos, load_data
from retigrade.datasets.records import LabelledPhoto, TableOptions
from retigrade.errors import DataError, RetigradeError
from retigrade.evaluation.calibration import fit_calibration
from retigrade.evaluation.metrics import Outcomes, confusion_matrix, headline, one_grade_failure, rounded
from retigrade.evaluation.overlap import caveats_for, without_seen
from retigrade.evaluation.scoring import Scored, photos_to_fit_on, score
from retigrade.evaluation.thresholds import FIRST_THRESHOLDS, refit_thresholds
from retigrade.evaluation.weights import Aim, search_weights
from retigrade.files import Location
from retigrade.grading.probabilities import Floats, combine
from retigrade.models.folder import Model, checksum, load_model, member_files
from retigrade.models.manifest import FORMAT, MOST_MEMBERS, Calibration, Combination, Ensemble, Manifest
from retigrade.models.record import Record, load_record
from retigrade.models.saving import making_model, save_model
from retigrade.screening.grader import Grader

_FEWEST_PHOTOS = 10


@dataclass(frozen=True)
class Ensembled:
    """What `ensemble` made."""

    weights: dict[str, float]
    #: On the photos that it was tuned on, which flatter it.
    validation: dict[str, float | None]
    failure: str | None
    #: Listed photos that were missing or unreadable.
    unreadable: int
    #: Each further reason why `validation` may flatter it.
    caveats: list[str]


@dataclass(frozen=True)
class ReferralAim:
    """How an ensemble's referral threshold is chosen, as a recipe's values of like names do."""

    sensitivity: float = 0.95
    highest_threshold: float = 0.3
    specificity: float = 0
    source: str = ""


def ensemble(
    models: Sequence[Location],
    out: Location,
    *,
    tune_on: Data,
    combination: Combination = "mean",
    tune_for: Aim = "score",
    table: TableOptions | None = None,
    overwrite: bool = False,
) -> Ensembled:
    """Write the models' ensemble to `out`, tuned on the `val` split, or else on all but the `test` split."""
    for value, kind in ((combination, Combination), (tune_for, Aim)):
        if value not in get_args(kind):
            raise RetigradeError(f"expected {' or '.join(get_args(kind))}, found {value!r}")
    with making_model(folder := Path(out), overwrite):
        loaded = [load_model(model) for model in models]
        members = _named([member for model in loaded for member in model.networks])
        record = Record.union([load_record(model) for model in loaded])
        dataset = load_data(tune_on, table)
        scored = score_members(members, photos_to_fit_on(graded_photos(dataset)))
        unreadable = len(dataset.missing) + len(scored.unreadable())
        scored = without_seen(scored, record, "train")
        recorded = record.fill_splits([replace(photo, split=None) for photo in scored.photos], scored.fingerprints)
        held_out = np.isin(scored.groups, scored.groups[[photo.split == "test" for photo in recorded]])
        scored = scored.only(np.flatnonzero(scored.outcomes.graded & ~held_out))
        if len(scored.photos) < _FEWEST_PHOTOS:
            raise DataError(
                f"expected at least {_FEWEST_PHOTOS} photos to tune on that no member learned from or keeps for "
                f"testing, found {len(scored.photos)}"
            )
        tuned = record.extended(scored.photos, ["val" for _ in scored.photos], scored.fingerprints)
        manifest = save_ensemble(folder, members, scored, tuned, combination, tune_for, ReferralAim())
    weights, caveats = dict(zip(members, manifest.weights, strict=True)), caveats_for(scored.photos, record)
    return Ensembled(weights, manifest.training["validation"], manifest.failure, unreadable, caveats)


def score_members(members: Mapping[str, Model], photos: list[LabelledPhoto]) -> Scored:
    """Each result holds every member's probabilities. The gate is off, so that all photos count."""
    return score(photos, Grader(untuned(members), gate=False))


def untuned(members: Mapping[str, Model]) -> Model:
    """Their plain mean, as a model that is not saved."""
    manifests, files = [member.manifest for member in members.values()], member_files(members)
    rules = {manifest.grade_rule for manifest in manifests}
    manifest = Manifest(
        format=FORMAT,
        preparation=manifests[0].preparation,
        size=max(manifest.size for manifest in manifests),
        grade_rule=rules.pop() if len(rules) == 1 else "median",
        calibration=Calibration(temperature=1, referral_threshold=0.5, photos=0),
        gate=manifests[0].gate,
        ensemble=Ensemble(combination="mean", weights=dict.fromkeys(members, 1.0)),
        recipe={},
        training={},
        credit=" ".join(dict.fromkeys(manifest.credit for manifest in manifests)).strip(),
        terms=" ".join(dict.fromkeys(manifest.terms for manifest in manifests)).strip(),
        checksums={name: checksum(contents) for name, contents in files.items()},
    )
    return Model(Path(), manifest, "untuned", b"", files, dict(members))


def member_probabilities(scored: Scored) -> Floats:
    """Shaped (members, photos, grades)."""
    return np.array([list(result.members.values()) for result in scored.results]).swapaxes(0, 1)


def save_ensemble(
    folder: Path,
    members: Mapping[str, Model],
    scored: Scored,
    record: Record,
    combination: Combination,
    aim: Aim | None,
    referral: ReferralAim,
) -> Manifest:
    """Fit the ensemble on what `score_members` gave, and write it.

    With no `aim` the members weigh the same, and `scored` may be any results that stand in for the ensemble's own.
    """
    scored = scored.only(np.flatnonzero(scored.outcomes.graded))
    truth = scored.outcomes.truth
    probabilities = member_probabilities(scored) if aim else np.stack([scored.outcomes.probabilities] * len(members))
    aim = aim if combination == "mean" else None
    model = untuned(members)
    manifest, rule = model.manifest, model.manifest.grade_rule
    weights = search_weights(probabilities, truth, rule, aim).tolist() if aim else manifest.weights
    mean = combine(probabilities, weights, combination, rule)[0]
    among = np.array([referral.source in ("", photo.source) for photo in scored.photos])
    calibration = fit_calibration(
        np.log(mean), truth, referral.sensitivity, referral.highest_threshold, referral.specificity, among
    )
    calibrated, grades = combine(probabilities, weights, combination, rule, calibration.temperature)
    # The other outputs are one member's, and keep its thresholds.
    urgent = {"urgent": FIRST_THRESHOLDS["urgent"]}
    urgent = refit_thresholds(urgent, scored.photos, scored.strengths(calibrated), referral.source)
    inherited = model.reader.manifest.calibration.thresholds
    calibration = calibration.model_copy(update={"thresholds": inherited | urgent})
    outcomes = Outcomes.all_graded(truth, grades, calibrated)
    failures = (f"its member {name}'s {m.manifest.failure}" for name, m in members.items() if m.manifest.failure)
    manifest = manifest.model_copy(
        update={
            "ensemble": Ensemble(combination=combination, weights=dict(zip(members, weights, strict=True))),
            "calibration": calibration,
            "training": {
                "tuned_for": aim,
                "validation": rounded(headline(outcomes)),
            },
            "failure": next(failures, None) or one_grade_failure(confusion_matrix(outcomes, np.ones(len(truth)))),
        }
    )
    save_model(folder, manifest, model.files, record)
    return manifest


def _named(networks: list[Model]) -> dict[str, Model]:
    """After their folders, in names that are safe on any file system."""
    distinct = {network.manifest.weights_checksum: network for network in networks}
    if not 2 <= len(distinct) <= MOST_MEMBERS:
        raise RetigradeError(f"an ensemble takes 2 to {MOST_MEMBERS} different networks, found {len(distinct)}")
    named: dict[str, Model] = {}
    for network in distinct.values():
        stem = re.sub(r"[^a-z0-9]+", "-", network.identity.rpartition("-")[0].lower())[:48].strip("-") or "member"
        names = (stem, *(f"{stem}-{number}" for number in range(2, MOST_MEMBERS + 2)))
        named[next(name for name in names if name not in named)] = network
    return named
