"""Photos -> results."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from retigrade.datasets.acquisition import Acquisition, acquire
from retigrade.errors import UnreadablePhotoError
from retigrade.files import Location
from retigrade.grading.examiner import Examiner
from retigrade.grading.findings import Findings
from retigrade.models.folder import Model, load_model
from retigrade.parallel import ordered_map
from retigrade.photos.find import list_folder
from retigrade.photos.read import PhotoSource, open_picture
from retigrade.screening.result import Result


class Grader:
    """Load once, then grade from any number of threads. A bad photo gives a result, not an exception."""

    def __init__(self, model: Model, gate: bool = True) -> None:
        self.model = model
        self._examiner = Examiner(model, gate)

    @classmethod
    def load(cls, model: Location | None = None, *, gate: bool = True) -> Self:
        """Open a model folder, or the built-in model. Without the gate, even a picture of a cat gets a grade."""
        return cls(load_model(model), gate)

    def grade(
        self,
        photo: PhotoSource,
        *,
        name: str | None = None,
        explain: bool = False,
        embed: bool = False,
        acquisition: Acquisition | None = None,
    ) -> Result:
        """Take a path, a file's bytes, a Pillow image or an RGB array.

        `name` stands in for a path. Without an `acquisition`, the header and the name say whose eye it is.
        `explain` adds the heat map and the lesions' maps to the result, and `embed` the embedding.
        """
        result = self.examine(photo, name=name, explain=explain, embed=embed, acquisition=acquisition)
        return result if explain else result.without_pictures()

    def examine(
        self,
        photo: PhotoSource,
        *,
        name: str | None = None,
        explain: bool = False,
        embed: bool = False,
        acquisition: Acquisition | None = None,
    ) -> Result:
        """Like `grade`, but the result holds the prepared photo even where no heat map is asked for."""
        file = name or (os.fspath(photo) if isinstance(photo, str | os.PathLike) else None)
        try:
            found = self._examiner.examine(open_picture(photo), explain, embed)
        except UnreadablePhotoError as error:
            found = Findings(status="unreadable", fault=str(error))
        findings = {field.name: getattr(found, field.name) for field in fields(found)}
        return Result(file=file, model=self.model.identity, acquisition=acquisition or acquire(photo, name), **findings)

    def grade_many(
        self, photos: Location | Iterable[PhotoSource], *, explain: bool = False, embed: bool = False
    ) -> Iterator[Result]:
        """Grade a folder, or any number of photos, on all cores. Results stream out in the same order."""
        if isinstance(photos, str | os.PathLike):
            if not os.path.isdir(photos):
                return self.grade_many([photos], explain=explain, embed=embed)
            results = self.grade_many(list_folder(Path(photos)).photos, explain=explain, embed=embed)
            return (result for result in results if not result.acquisition.header.is_document)
        if isinstance(photos, np.ndarray) and photos.ndim == 3:  # its rows would pass for grey pictures
            raise TypeError("expected several photos, found one array; use grade")
        return ordered_map(partial(self.grade, explain=explain, embed=embed), photos)
