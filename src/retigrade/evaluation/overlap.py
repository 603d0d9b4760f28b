"""Keep what a model has seen out of its figures, and say where that cannot be done."""

from collections.abc import Collection, Sequence

import numpy as np

from retigrade.datasets.records import LabelledPhoto, Split
from retigrade.datasets.scan import scan_photos
from retigrade.datasets.splits import related_groups
from retigrade.errors import DataError
from retigrade.evaluation.metrics import Flags
from retigrade.evaluation.scoring import Scored
from retigrade.models.record import Record
from retigrade.photos.fingerprint import FINGERPRINT_BYTES
from retigrade.progress import counted, log

_UNKNOWN_TRAINING = {
    "none": "The training set is unknown: the model has no training record, and may have learned from these photos.",
    "partial": "The training set is partly unknown: the model's record lacks the photos of another site, or of a model "
    "that it was made from, and it may have learned from these.",
}


def was_seen(scored: Scored, record: Record, splits: Collection[Split], others: Sequence[LabelledPhoto] = ()) -> Flags:
    """Whether those splits of the record hold each photo, or one of its patient or group.

    `others` are the data's unscored photos. Those of the same patients are opened, since they may be the link.
    """
    photos, fingerprints, groups = scored.photos, scored.fingerprints, scored.groups
    if others and record.photos:
        ties = related_groups([*photos, *others], np.zeros((len(photos) + len(others), FINGERPRINT_BYTES), np.uint8))
        is_kin = np.isin(ties[len(photos) :], ties[: len(photos)])
        if kin := [others[at] for at in np.flatnonzero(is_kin).tolist()]:
            fingerprints = np.vstack([fingerprints, scan_photos([photo.path for photo in kin]).fingerprints])
            groups = related_groups(photos := [*photos, *kin], fingerprints)
    seen = np.array([split in splits for split in record.splits_of(photos, fingerprints)], bool)
    return np.isin(groups[: len(scored.photos)], groups[seen])


def without_seen(scored: Scored, record: Record, *splits: Split, others: Sequence[LabelledPhoto] = ()) -> Scored:
    """Drop what `was_seen` finds. Raises DataError if that is every photo."""
    seen = was_seen(scored, record, splits, others)
    if not seen.any():
        return scored
    is_copy = record.has_copy(scored.fingerprints)
    by_id = int((seen & ~np.isin(scored.groups, scored.groups[is_copy])).sum())
    hint = (
        f". {by_id:,} matched by a patient's or group's id alone; if those are other people, numbered alike, "
        "name their site in a `source` column"
        if by_id
        else ""
    )
    if seen.all():
        raise DataError(
            f"the model was trained on all of these photos or their patients; give it photos that it has not seen{hint}"
        )
    log.warning(
        "Left out %s that the model was trained on, or of the same patients%s", counted(int(seen.sum()), "photo"), hint
    )
    return scored.only(np.flatnonzero(~seen))


def caveats_for(photos: Sequence[LabelledPhoto], record: Record) -> list[str]:
    """Sentences to show beside any figure from these photos: each is a reason why it may flatter the model."""
    caveats = [_UNKNOWN_TRAINING[record.extent]] if record.extent != "whole" else []
    nameless = {p.fingerprint for p in record.photos if p.split == "train" and not (p.patient or p.is_public)}
    if unknown := sum(not photo.patient for photo in photos):
        share = "these photos" if unknown == len(photos) else f"{unknown:,} of these {len(photos):,} photos"
        caveats.append(
            f"No patients are known for {share}, so the model may have learned from other photos of the same people. "
            "Give a patient column, or --name-pattern."
        )
    elif nameless:
        caveats.append(
            f"No patients are known for {counted(len(nameless), 'training photo')}, which may show the same people."
        )
    unsourced = {p.patient for p in record.photos if p.split == "train" and p.patient and not p.source}
    if namesakes := sum(bool(photo.source) and photo.acquisition.patient_key in unsourced for photo in photos):
        caveats.append(
            f"{counted(namesakes, 'photo')} with the id of a training patient, whose table named no source, are taken "
            "as other people's."
        )
    return caveats
