"""The grading pipeline."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from retigrade.datasets.identity import identify
from retigrade.errors import UnreadablePhotoError
from retigrade.files import Location
from retigrade.grades import FIRST_REFERABLE_GRADE
from retigrade.grading.decide import blend, choose_grade, combine
from retigrade.grading.gate import ADVICE, likeliest_fault, plain_fault
from retigrade.grading.member import Member, Outputs
from retigrade.grading.result import Result
from retigrade.models.folder import Model, load_model
from retigrade.models.manifest import NETWORK_FILE
from retigrade.parallel import ordered_map
from retigrade.photos.find import list_folder
from retigrade.photos.picture import Picture, decoded_once
from retigrade.photos.prepare import prepare, reduction_for
from retigrade.photos.read import PhotoSource, open_picture


class Grader:
    """Load once, then grade from any number of threads. A bad photo gives a result, not an exception."""

    def __init__(self, model: Model, gate: bool = True) -> None:
        self.model = model
        self._gate = model.manifest.gate if gate else None
        self._members = [Member(network, gate and not position) for position, network in enumerate(model.networks)]

    @classmethod
    def load(cls, model: Location | None = None, *, gate: bool = True) -> Self:
        """Open a model folder, or the built-in model. Without the gate, even a picture of a cat gets a grade."""
        return cls(load_model(model), gate)

    def grade(self, photo: PhotoSource, *, name: str | None = None, explain: bool = False) -> Result:
        """Take a path, a file's bytes, a Pillow image or an RGB array. `name` stands in for a path."""
        result = self.examine(photo, name=name, explain=explain)
        return result if explain else result.without_pictures()

    def examine(self, photo: PhotoSource, *, name: str | None = None, explain: bool = False) -> Result:
        """Like `grade`, but the result holds the prepared photo even where no heat map is asked for."""
        file = name or (os.fspath(photo) if isinstance(photo, str | os.PathLike) else None)
        patient, eye = identify(photo, Path(file) if file else None)
        refused = Result(file, "ungradable", self.model.identity, patient, eye)
        try:
            return self._assess(open_picture(photo), refused, explain)
        except UnreadablePhotoError as error:
            return replace(refused, status="unreadable", reason=str(error))

    def grade_many(self, photos: Location | Iterable[PhotoSource], *, explain: bool = False) -> Iterator[Result]:
        """Grade a folder, or any number of photos, on all cores. Results stream out in the same order."""
        if isinstance(photos, str | os.PathLike):
            photos = list_folder(Path(photos)).photos if os.path.isdir(photos) else [photos]
        elif isinstance(photos, np.ndarray) and photos.ndim == 3:  # its rows would pass for grey pictures
            raise TypeError("expected several photos, found one array; use grade")
        return ordered_map(partial(self.grade, explain=explain), photos)

    def _assess(self, picture: Picture, refused: Result, explain: bool) -> Result:
        manifest, gate = self.model.manifest, self._gate
        # A single network must see exactly what it was trained on; an ensemble's share the finest decoding.
        largest = max(manifest.size, manifest.gate.size) if manifest.ensemble else manifest.size
        picture = decoded_once(picture, reduction_for(picture.short_side, largest))
        sizes = {member.size for member in self._members} | ({gate.size} if gate else set())
        prepared = {size: square for size in sizes if (square := prepare(picture, size))}
        if len(prepared) < len(sizes):
            return replace(refused, reason=ADVICE["blank"])
        refused = replace(refused, prepared=prepared[manifest.size])
        outputs = []
        if gate:
            if manifest.failure:
                return replace(refused, reason=f"this model cannot grade: {manifest.failure}")
            if fault := plain_fault(prepared[manifest.size]):
                return replace(refused, reason=fault)
            judged = self._members[0].run(prepared[gate.size].pixels, gate.file)
            refused = replace(refused, quality=float(judged["quality"][0]))
            if judged["quality"][0] < gate.threshold:
                return replace(refused, reason=likeliest_fault(judged["quality"]))
            outputs = [judged] if gate.file == NETWORK_FILE else []
        outputs += [member.run(prepared[member.size].pixels) for member in self._members[len(outputs) :]]
        result = self._graded(outputs, refused)
        return self._explained(outputs, result) if explain else result

    def _graded(self, outputs: list[Outputs], known: Result) -> Result:
        manifest, calibration = self.model.manifest, self.model.manifest.calibration
        each = np.array([member.probabilities(found) for member, found in zip(self._members, outputs, strict=True)])
        if manifest.ensemble:
            probabilities, chosen = combine(
                each, manifest.weights, manifest.ensemble.combination, manifest.grade_rule, calibration.temperature
            )
        else:
            probabilities, chosen = each[0], choose_grade(each[0], manifest.grade_rule)
        grade, p_refer = int(chosen), probabilities[FIRST_REFERABLE_GRADE:].sum()
        is_precaution = grade < FIRST_REFERABLE_GRADE and bool(p_refer >= calibration.referral_threshold)
        precaution = (
            f"referred as a precaution: the chance of grade 2 or worse, {p_refer:.0%}, "
            f"reaches the threshold of {calibration.referral_threshold:.0%}"
        )
        return replace(
            known,
            status="graded",
            grade=grade,
            probabilities=tuple(probabilities.tolist()),
            refer=grade >= FIRST_REFERABLE_GRADE or is_precaution,
            reason=precaution if is_precaution else None,
            members=dict(zip(self.model.members, map(tuple, each.tolist()), strict=False)),
        )

    def _explained(self, outputs: list[Outputs], result: Result) -> Result:
        maps = {at: found for at, member in enumerate(self._members) if (found := member.maps(outputs[at]))}
        if not maps:
            return result
        weights = self.model.manifest.weights
        return replace(
            result,
            heat_map=blend([heat for _, heat in maps.values()], [weights[at] for at in maps]),
            class_maps={name: maps[at][0] for at, name in enumerate(self.model.members) if at in maps},
        )
