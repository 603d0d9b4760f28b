"""The grading job: find the photos and whose they are, then grade them, continuing where a run stopped."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, Self

from retigrade.datasets.acquisition import Acquisition, acquire
from retigrade.datasets.names import compile_name_pattern
from retigrade.datasets.patients import describe_names
from retigrade.datasets.records import TableOptions
from retigrade.errors import RetigradeError
from retigrade.parallel import ordered_map
from retigrade.photos.find import find_photos
from retigrade.progress import counted, first_few, log, track
from retigrade.screening.grader import Grader
from retigrade.screening.journal import Journal
from retigrade.screening.result import Result


class Gallery(Protocol):
    """Keeps each result's pictures, which are too large to hold until the end."""

    def add(self, result: Result) -> Any:
        """Return a note, in JSON's types, that `add_again` takes."""

    def add_again(self, result: Result, note: Any) -> bool:
        """Whether the pictures of a stopped run are still there."""


@dataclass(frozen=True)
class GradingJob:
    """The photos to grade, in order, and whose they are."""

    photos: dict[Path, Acquisition]
    #: What the id table lists and is not there: each name as written, and whose it is.
    absent: Sequence[tuple[str, Acquisition]] = field(default_factory=list)

    @classmethod
    def of(cls, paths: Sequence[Path], ids: Path | None = None, table: TableOptions | None = None) -> Self:
        """Search `paths`, and say how the names were read. Raises RetigradeError if there is no photo."""
        table = table or TableOptions()
        pattern, listing = compile_name_pattern(table.name_pattern), find_photos(paths)
        stated: dict[Path, Acquisition] = {}
        absent: list[tuple[str, Acquisition]] = []
        if ids and listing.photos:
            from retigrade.datasets.ids import read_id_table

            listed = read_id_table(ids, listing.photos, table)
            stated, absent = listed.stated, listed.absent
            if unlisted := [photo for photo in listing.photos if photo not in stated]:
                log.warning("Not in %s: %s", ids, first_few(unlisted))
        found = {photo: acquire(photo, stated=stated.get(photo), pattern=pattern) for photo in listing.photos}
        photos = {photo: acquisition for photo, acquisition in found.items() if not acquisition.header.is_document}
        if passed_over := [*listing.passed_over, *(photo for photo in found if photo not in photos)]:
            log.info("Not photos, so passed over: %s", first_few(passed_over))
        if not photos:
            raise RetigradeError(f"no photos in {first_few(paths)}")
        log.info("%s", describe_names(list(photos.values())))
        return cls(photos, [(name, acquire(None, os.path.basename(name), row, pattern)) for name, row in absent])

    def check_patients_are_known(self) -> None:
        """Raise RetigradeError if not one photo has a patient."""
        if not any(acquisition.patient for acquisition in self.photos.values()):
            raise RetigradeError(
                f"neither names nor headers say whose the photos are, as in {next(iter(self.photos)).name}; "
                "list each one's patient and eye with --ids, or describe the names with --name-pattern"
            )

    def grade(
        self, grader: Grader, journal: Journal | None = None, gallery: Gallery | None = None, show_progress: bool = True
    ) -> Iterator[Result]:
        """A result for each photo, in order. What the `journal` holds is not graded again."""
        keys = {photo: journal.key(photo) for photo in self.photos} if journal else {}
        earlier = {}
        for photo, key in keys.items():
            result, note = (journal and journal.recall(key, photo)) or (None, None)
            if result and (gallery is None or gallery.add_again(result, note)):
                earlier[photo] = replace(result, acquisition=self.photos[photo])
        if earlier:
            log.info("Continuing: %s graded before the last run stopped", counted(len(earlier), "photo"))

        def grade_one(photo: Path) -> tuple[Result, Any]:
            result = grader.grade(photo, explain=gallery is not None, acquisition=self.photos[photo])
            return (result.without_pictures(), gallery.add(result)) if gallery else (result, None)

        fresh = ordered_map(grade_one, [photo for photo in self.photos if photo not in earlier])
        if show_progress:
            fresh = track(fresh, len(self.photos), "Grading", done=len(earlier))
        for photo in self.photos:
            if (result := earlier.pop(photo, None)) is None:
                result, note = next(fresh)
                if journal:
                    journal.note(keys[photo], result, note)
            yield result
        next(fresh, None)  # ends the progress bar

    def missing(self, grader: Grader) -> Iterator[Result]:
        """A result for each absent photo, so that its patient is not cleared."""
        for name, acquisition in self.absent:
            fault = f"{name} is listed, but was not found" if name else "listed with no photo"
            yield Result(
                file=name or None,
                model=grader.model.identity,
                acquisition=acquisition,
                status="unreadable",
                fault=fault,
            )
