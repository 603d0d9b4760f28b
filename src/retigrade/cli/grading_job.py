"""One run of `retigrade grade`: find the photos, stream the results, sum up."""

import io
import os
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import cv2

from retigrade.cli.options import printable
from retigrade.datasets.records import TableOptions
from retigrade.errors import DataError, RetigradeError
from retigrade.grades import Eye
from retigrade.photos.find import list_folder
from retigrade.progress import counted, first_few, log, track
from retigrade.reports.journal import Journal
from retigrade.reports.results import Row, WriteRow, csv_writer, results_file
from retigrade.screening.decision import ACTIONS_BY_URGENCY
from retigrade.screening.grader import Grader
from retigrade.screening.grouping import group_results
from retigrade.screening.result import COLUMNS, FIRST_COLUMNS, Result

if TYPE_CHECKING:
    from retigrade.reports.worklist import Worklist

Identities = dict[Path, tuple[str | None, Eye | None]]


@dataclass
class GradingJob:
    paths: list[Path]
    model: Path | None = None
    out: Path | None = None
    report: Path | None = None
    by: Literal["photo", "eye", "patient"] = "photo"
    ids: Path | None = None
    table: TableOptions = field(default_factory=TableOptions)
    gate: bool = True
    in_words: bool = field(default_factory=lambda: sys.stdout.isatty())
    _statuses: Counter[str] = field(default_factory=Counter)

    def run(self) -> int:
        """Return the exit status."""
        started = time.monotonic()
        cv2.setNumThreads(1)  # every core already has a photo of its own
        photos = self._find_photos()
        identities = self._read_ids(photos)
        self._check_out_is_no_input()
        grader = Grader.load(self.model, gate=self.gate)
        journal = self._open_journal(grader)
        actions: Counter[str] = Counter()
        kept = []
        with self._open_output() as write:
            worklist = self._open_worklist(grader)
            results: Iterable[Result] = self._grade(grader, photos, identities, worklist, journal)
            if self.by != "photo":
                given = {str(photo) for photo, (patient, _) in identities.items() if patient}
                results = group_results(results, self.by, given)
            for result in results:
                write(result.as_row())
                actions.update([result.action, "urgent"] if result.decision.urgent else [result.action])
                if worklist:
                    kept.append(result)
        if worklist:
            worklist.finish(kept, self.by)
        if journal:
            journal.discard()
        statuses = ", ".join(
            f"{self._statuses[status]:,} {status}" for status in ("graded", "ungradable", "unreadable")
        )
        log.info("%s in %.1f s: %s", counted(len(photos), "file"), time.monotonic() - started, statuses)
        log.info("By %s: %s", self.by, ", ".join(f"{actions[action]:,} {action}" for action in ACTIONS_BY_URGENCY))
        if actions["urgent"]:
            log.info("Urgent: %s of the referrals", f"{actions['urgent']:,}")
        for name, path in (("Results", self.out), ("Worklist", worklist and worklist.page)):
            if path:
                log.info("%s: %s", name, path)
        log.info("For research. Not a cleared medical device.")
        return 1 if self._statuses["unreadable"] else 0

    def _find_photos(self) -> list[Path]:
        photos: dict[str, Path] = {}
        passed_over = []
        for path in self.paths:
            if not os.path.lexists(path):
                raise RetigradeError(f"{path}: no such file or folder")
            listing = list_folder(path) if path.is_dir() else None
            passed_over += listing.passed_over if listing else []
            for photo in listing.photos if listing else [path]:
                photos.setdefault(os.path.abspath(photo), photo)
        if passed_over:
            log.info("Not photos, so passed over: %s", first_few(passed_over))
        if not photos:
            raise RetigradeError(f"no photos in {first_few(self.paths)}")
        return list(photos.values())

    def _read_ids(self, photos: list[Path]) -> Identities:
        if self.ids is None:
            return {}
        from retigrade.datasets.tables import read_id_table

        identities = read_id_table(self.ids, photos, self.table)
        if unnamed := [photo for photo in photos if photo not in identities]:
            log.warning("Not in %s: %s", self.ids, first_few(unnamed))
        return identities

    def _check_out_is_no_input(self) -> None:
        """Earlier results may be replaced, but a slip of the hand must not cost a label table."""
        if self.out is None or not self.out.is_file():
            return
        is_input = any(path.exists() and path.samefile(self.out) for path in (*self.paths, self.ids) if path)
        if self.out.suffix.lower() == ".csv" and not is_input:
            with self.out.open("rb") as file:
                if file.readline(1000).strip() in (",".join(header).encode() for header in (FIRST_COLUMNS, COLUMNS)):
                    return
            from retigrade.datasets.columns import open_table

            for role in ("grade", "patient"):
                with suppress(DataError):
                    is_input = bool(open_table(self.out, TableOptions(), needs=role))
        if is_input:
            raise RetigradeError(
                f"{self.out} is an input or a table of your own, not earlier results; choose another --out"
            )

    def _open_output(self) -> AbstractContextManager[WriteRow]:
        if self.out:
            return results_file(self.out)
        if self.in_words:
            return nullcontext(_say)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)
        return nullcontext(csv_writer(sys.stdout))

    def _open_journal(self, grader: Grader) -> Journal | None:
        if self.out is None:
            return None
        from importlib.metadata import version

        return Journal(self.out, f"{version('retigrade')} {grader.model.identity} {self.gate}")

    def _open_worklist(self, grader: Grader) -> "Worklist | None":
        if self.report is None:
            return None
        from retigrade.reports.worklist import Worklist

        return Worklist(self.report, grader.model)

    def _grade(
        self,
        grader: Grader,
        photos: list[Path],
        identities: Identities,
        worklist: "Worklist | None",
        journal: Journal | None,
    ) -> Iterator[Result]:
        keys = {photo: journal.key(photo) for photo in photos} if journal else {}
        earlier = _recalled(keys, journal, worklist) if journal else {}
        if earlier:
            log.info("Continuing: %s graded before the last run stopped", counted(len(earlier), "photo"))
        fresh = grader.grade_many([photo for photo in photos if photo not in earlier], explain=worklist is not None)
        if self.out or not self.in_words or self.by != "photo":  # else the lines themselves show progress
            fresh = track(fresh, len(photos), "Grading", done=len(earlier))
        for photo in photos:
            if (result := earlier.pop(photo, None)) is None:
                result = next(fresh)
                pictures = worklist.add(result) if worklist else None
                if journal:
                    journal.note(keys[photo], result, pictures and astuple(pictures))
            self._statuses[result.status] += 1
            patient, eye = identities.get(photo, (None, None))
            yield replace(result.without_pictures(), patient=patient or result.patient, eye=eye or result.eye)
        next(fresh, None)  # ends the progress bar


def _recalled(keys: dict[Path, str], journal: Journal, worklist: "Worklist | None") -> dict[Path, Result]:
    earlier = {}
    for photo, key in keys.items():
        result, pictures = journal.recall(key, photo) or (None, None)
        if result and (worklist is None or (pictures and worklist.add_again(result, pictures))):
            earlier[photo] = result
    return earlier


def _say(row: Row) -> None:
    finding = f"grade {row['grade']}, {row['label']}" if row["status"] == "graded" else row["status"]
    chance = f"chance of grade 2 or worse {row['p_refer']:.0%}" if row["status"] == "graded" else None
    who = f" (patient {row['patient']})" if row["patient"] else ""
    action = "URGENT" if row["urgent"] else row["action"]
    print(printable(f"{action!s:8}{row['file']}{who}: {finding}; {row['reason'] or chance}"))
