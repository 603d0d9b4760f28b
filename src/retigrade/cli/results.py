"""Send a grading job's results where the user asked, and sum up."""

import io
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import cv2

from retigrade.cli.options import printable
from retigrade.files import check_folder
from retigrade.progress import counted, first_few, log
from retigrade.reports.results import Row, WriteRow, csv_writer, results_file
from retigrade.screening.decision import ACTIONS_BY_URGENCY, Unit
from retigrade.screening.grader import Grader
from retigrade.screening.job import GradingJob
from retigrade.screening.journal import Journal
from retigrade.screening.result import COLUMNS, PATIENT_COLUMNS, Result
from retigrade.screening.visits import group_visits, visit_rows


@dataclass(frozen=True)
class Destinations:
    """Without `out`, rows go to standard output."""

    out: Path | None = None
    report: Path | None = None
    letters: Path | None = None
    #: Files that no output may replace.
    inputs: Sequence[Path | None] = ()
    in_words: bool = field(default_factory=lambda: sys.stdout.isatty())


def grade_and_show(
    job: GradingJob, to: Destinations, by: Unit = "photo", model: Path | None = None, gate: bool = True
) -> int:
    """Return the exit status."""
    started = time.monotonic()
    cv2.setNumThreads(1)  # every core already has a photo of its own
    by_visit = by != "photo" or to.letters is not None
    if by == "patient" or to.letters:
        job.check_patients_are_known()
    if to.letters:
        from retigrade.reports.letters import LETTERS, write_letters

        check_folder(to.letters, LETTERS)
    grader = Grader.load(model, gate=gate)
    statuses, actions = Counter[str](), Counter[str]()
    with ExitStack() as outputs:
        journal = worklist = None
        if to.out:  # entered first, so that it outlives every output that may fail
            journal = outputs.enter_context(Journal(to.out, f"{version('retigrade')} {grader.model.identity} {gate}"))
        if to.report:
            from retigrade.reports.worklist import open_worklist

            worklist = outputs.enter_context(open_worklist(to.report, grader.model, gate, resume=bool(journal)))
        write = _open_rows(outputs, to, PATIENT_COLUMNS if by == "patient" else COLUMNS)
        lines_show_progress = to.in_words and not to.out and by == "photo"
        graded = job.grade(grader, journal, worklist, show_progress=not lines_show_progress)
        photos = _counted(chain(graded, job.missing(grader) if by_visit else ()), lambda photo: photo.status, statuses)
        rows: Iterable[Result] = photos
        if by != "photo":
            rows = visit_rows(visits := group_visits(photos), by)
        kept = []  # rows stream through, unless something needs them all at the end
        for row in _counted(rows, lambda row: "urgent" if row.decision.urgent else row.action, actions):
            write(row.as_row())
            if worklist or to.letters:
                kept.append(row)
        if worklist:
            worklist.finish(kept, by)
        if to.letters:
            write_letters(group_visits(kept) if by == "photo" else visits, to.letters)
    _sum_up(statuses, actions, by, time.monotonic() - started)
    if by_visit and (unplaced := [photo for photo, known in job.photos.items() if known.patient is None]):
        log.warning("No patient for %s: use --ids or --name-pattern", first_few(unplaced))
    if job.absent:
        log.warning("Listed, but not found: %s", first_few(name or f"any of {of.patient}" for name, of in job.absent))
    for name, path in (
        ("Results", to.out),
        ("Worklist", to.report and to.report / "index.html"),
        ("Letters", to.letters),
    ):
        if path:
            log.info("%s: %s", name, path)
    log.info("For research. Not a cleared medical device.")
    return 1 if statuses["unreadable"] else 0


def _open_rows(outputs: ExitStack, to: Destinations, columns: Sequence[str]) -> WriteRow:
    if to.out:
        return outputs.enter_context(results_file(to.out, columns, to.inputs))
    if to.in_words:
        return _say
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    return csv_writer(sys.stdout, columns)


def _counted(results: Iterable[Result], kind: Callable[[Result], str], counts: Counter[str]) -> Iterator[Result]:
    for result in results:
        counts[kind(result)] += 1
        yield result


def _sum_up(statuses: Counter[str], actions: Counter[str], by: Unit, seconds: float) -> None:
    counts = ", ".join(f"{statuses[status]:,} {status}" for status in ("graded", "ungradable", "unreadable"))
    log.info("%s in %.1f s: %s", counted(statuses.total(), "file"), seconds, counts)
    actions = actions + Counter(refer=actions["urgent"])
    log.info("By %s: %s", by, ", ".join(f"{actions[action]:,} {action}" for action in ACTIONS_BY_URGENCY))
    if actions["urgent"]:
        log.info("Urgent: %s of the referrals", f"{actions['urgent']:,}")


def _say(row: Row) -> None:
    finding = f"grade {row['grade']}, {row['label']}" if row["status"] == "graded" else row["status"]
    chance = f"chance of grade 2 or worse {row['p_refer']:.0%}" if row["status"] == "graded" else None
    who = f" (patient {row['patient']}{f', {visit}' if (visit := row['visit']) else ''})" if row["patient"] else ""
    action = "URGENT" if row["urgent"] else row["action"]
    print(printable(f"{action!s:8}{row['file'] or ''}{who}: {finding}; {row['reason'] or chance}"))
