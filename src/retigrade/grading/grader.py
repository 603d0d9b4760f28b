"""The grading pipeline."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Self

import numpy as np

from retigrade.datasets.identity import identify
from retigrade.errors import ModelError, UnreadablePhotoError
from retigrade.files import Location
from retigrade.grades import FIRST_REFERABLE_GRADE
from retigrade.grading.decide import Floats, choose_grade, disease_map, softmax
from retigrade.grading.gate import ADVICE, likeliest_fault, plain_fault
from retigrade.grading.result import Result
from retigrade.grading.runtime import Runtime
from retigrade.models.folder import Model, load_model
from retigrade.models.manifest import NETWORK_FILE
from retigrade.parallel import ordered_map
from retigrade.photos.find import list_folder
from retigrade.photos.picture import Picture, Pixels
from retigrade.photos.prepare import prepare
from retigrade.photos.read import PhotoSource, open_picture


class Grader:
    """Load once, then grade from any number of threads. A bad photo gives a result, not an exception."""

    def __init__(self, model: Model, gate: bool = True) -> None:
        self.model = model
        self._gate = model.manifest.gate if gate else None
        files = {NETWORK_FILE, self._gate.file if self._gate else NETWORK_FILE}
        self._networks: dict[str, Runtime] = {name: Runtime(model.files[name]) for name in files}

    @classmethod
    def load(cls, model: Location | None = None, *, gate: bool = True) -> Self:
        """Open a model folder, or the built-in model. Without the gate, even a picture of a cat gets a grade."""
        return cls(load_model(model), gate)

    def grade(self, photo: PhotoSource, *, name: str | None = None, explain: bool = False) -> Result:
        """Take a path, a file's bytes, a Pillow image or an RGB array. `name` stands in for a path."""
        file = name or (os.fspath(photo) if isinstance(photo, str | os.PathLike) else None)
        patient, eye = identify(photo, Path(file) if file else None)
        refused = Result(file, "ungradable", self.model.identity, patient, eye)
        try:
            result = self._assess(open_picture(photo), refused)
        except UnreadablePhotoError as error:
            return replace(refused, status="unreadable", reason=str(error))
        return result if explain else replace(result, prepared=None, heat_map=None)

    def grade_many(self, photos: Location | Iterable[PhotoSource], *, explain: bool = False) -> Iterator[Result]:
        """Grade a folder, or any number of photos, on all cores. Results stream out in the same order."""
        if isinstance(photos, str | os.PathLike):
            photos = list_folder(Path(photos)).photos if os.path.isdir(photos) else [photos]
        elif isinstance(photos, np.ndarray) and photos.ndim == 3:  # its rows would pass for grey pictures
            raise TypeError("expected several photos, found one array; use grade")
        return ordered_map(partial(self.grade, explain=explain), photos)

    def _assess(self, picture: Picture, refused: Result) -> Result:
        manifest, gate = self.model.manifest, self._gate
        picture = replace(picture, reduced=cache(picture.reduced))
        prepared = prepare(picture, manifest.size)
        if prepared is None:
            return replace(refused, reason=ADVICE["blank"])
        refused = replace(refused, prepared=prepared)
        outputs = None
        if gate:
            if manifest.failure:
                return replace(refused, reason=f"this model cannot grade: {manifest.failure}")
            if fault := plain_fault(prepared):
                return replace(refused, reason=fault)
            for_gate = prepared if gate.size == manifest.size else prepare(picture, gate.size)
            if for_gate is None:
                return replace(refused, reason=ADVICE["blank"])
            judged = self._run(gate.file, for_gate.pixels)
            refused = replace(refused, quality=float(judged["quality"][0]))
            if judged["quality"][0] < gate.threshold:
                return replace(refused, reason=likeliest_fault(judged["quality"]))
            outputs = judged if gate.file == NETWORK_FILE else None
        return self._graded(outputs or self._run(NETWORK_FILE, prepared.pixels), refused)

    def _run(self, network: str, pixels: Pixels) -> dict[str, Floats]:
        outputs = self._networks[network](pixels)
        if not all(np.isfinite(output).all() for output in outputs.values()):
            raise ModelError(f"{self.model.folder}: {network} gave values that are not numbers")
        return outputs

    def _graded(self, outputs: dict[str, Floats], known: Result) -> Result:
        calibration = self.model.manifest.calibration
        probabilities = softmax(outputs["logits"], calibration.temperature)
        grade = int(choose_grade(probabilities, self.model.manifest.grade_rule))
        p_refer = probabilities[FIRST_REFERABLE_GRADE:].sum()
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
            heat_map=disease_map(outputs["class_maps"], outputs["logits"]) if "class_maps" in outputs else None,
        )
