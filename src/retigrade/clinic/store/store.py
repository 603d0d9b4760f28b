"""The store: photos in, grades, reviews and corrections recorded, visits out."""

import hashlib
import json
import re
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from retigrade.clinic.limits import check_file_size
from retigrade.clinic.store.batches import Batches
from retigrade.clinic.store.database import DATABASE_FILE, Database, NotStoredError, local_day, marks, now
from retigrade.clinic.store.filing import copies_of, dossiers_touched, file_photo, mark_conflicts, regroup
from retigrade.clinic.store.intake import Receipt, Waiting, take_in
from retigrade.clinic.store.lists import Lists
from retigrade.clinic.store.photos import StoredPhoto, findings_as_json, load_photos, photo_path
from retigrade.clinic.store.reviews import Answer, RefusedError, with_action
from retigrade.clinic.store.upgrade import upgrade
from retigrade.clinic.store.visits import StoredVisit, visits_of
from retigrade.datasets.acquisition import Acquisition, acquire, corrected
from retigrade.datasets.names import visit_named
from retigrade.errors import RetigradeError
from retigrade.files import OUTPUT_MARKER, is_there, only_run, private_folder
from retigrade.grades import Eye
from retigrade.reports.pictures import heat_overlay
from retigrade.screening.result import Result

_AT_A_TIME = 500
_MOST_COPIES = 10


@dataclass(frozen=True)
class Change:
    """A visit's latest change. A correction can empty a visit, and deleting a batch deletes its visits."""

    revision: int
    visit: int
    time: datetime
    state: Literal["open", "emptied", "deleted"]


class Store:
    """Any thread may use it. A method returns only once its change is on disk.

    Whatever takes an id raises NotStoredError if there is no such thing.
    """

    def __init__(self, folder: Path, name_pattern: re.Pattern[str] | None = None) -> None:
        """Open the folder, making or upgrading it. Raise RetigradeError if it is not a store, or is in use."""
        self.folder, self.name_pattern = folder, name_pattern
        file = folder / DATABASE_FILE
        is_new = not is_there(file)
        if is_new and folder.exists() and any(path.name != OUTPUT_MARKER for path in folder.iterdir()):
            raise RetigradeError(f"{folder} holds other files; give --store a new or empty folder")
        private_folder(folder)
        if is_new:
            file.touch(0o600)
        with ExitStack() as opened:
            opened.enter_context(only_run(folder / "lock", folder))
            self.database = Database(folder)
            opened.callback(self.database.close)
            self.batches, self.lists = Batches(self.database), Lists(self.database)
            try:
                for pragma in ("foreign_keys = ON", "secure_delete = ON", "synchronous = EXTRA"):
                    self.database.all(f"PRAGMA {pragma}")
                upgrade(self.database, name_pattern)
                self.database.all("PRAGMA journal_mode = WAL")
                self.batches.finish_deleting()
            except sqlite3.DatabaseError as error:
                raise RetigradeError(f"{file} cannot be opened: {error}") from None
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def accept(self, contents: bytes, name: str, source: str, *, read_name: bool = True) -> Receipt | None:
        """Keep a photo from a camera or a watched folder, in that `source`'s batch for today, to be graded.

        The same photo of the same patient and eye is kept once. A DICOM document is not kept, and gives None.
        Without `read_name`, the name is only a label, as for a photo that came over the network.
        Raises TooLargeError and QueueFullError.
        """
        name, known = self._read(contents, name, read_name)
        if known.header.is_document:
            return None
        return take_in(self.database, contents, name, known, lambda: self.batches.of_today(source))

    def upload(self, contents: bytes, name: str, batch: int | str, visit: int | None = None) -> Receipt | None:
        """Like `accept`, into the batch with this id, or a new one with this name, and into `visit` if given.

        Raises RefusedError if the photo names another patient than the visit's.
        """
        name, known = self._read(contents, name)
        if known.header.is_document:
            return None
        if isinstance(batch, int):
            self.batches.name(batch)
        like = None if visit is None else self._patient_of(visit)
        if like and known.patient_key not in (None, like.patient_key):
            raise RefusedError(f"{name} is of patient {known.patient}, not {like.patient}")
        return take_in(
            self.database,
            contents,
            name,
            known,
            lambda: batch if isinstance(batch, int) else self.batches.add(batch),
            lambda placed: corrected(placed, like, visit=like.visit) if like else placed,
        )

    def waiting(self) -> int:
        """How many photos are not graded yet."""
        return int(self.database.column("SELECT count(*) FROM queue")[0])

    def next_waiting(self, after_batch: int = 0, but: Collection[int] = ()) -> Waiting | None:
        """The newest photo that waits in the next batch that has one, going round."""
        for start in (after_batch, 0):
            for photo, batch, sha256 in self.database.all(
                f"""SELECT photo, queue.batch, sha256 FROM queue CROSS JOIN photos ON photos.id = photo
                    WHERE queue.batch > ? AND photo NOT IN ({marks(but)}) ORDER BY queue.batch, photo DESC LIMIT 1""",
                start,
                *but,
            ):
                return Waiting(photo, batch, photo_path(self.folder, batch, sha256))
        return None

    def record_grade(self, photo: int, result: Result, outlines: Mapping[str, str]) -> None:
        """Put a photo in its visit. Nothing happens unless it still waits."""
        database, prepared = self.database, result.prepared
        picture = prepared and hashlib.sha256(prepared.pixels.tobytes()).hexdigest()
        heat_map = None if result.heat_map is None else heat_overlay(result.heat_map)
        box = json.dumps(prepared.box if prepared else (0, 0, 1, 1))
        with database.transaction():
            if not database.all("SELECT photo FROM queue WHERE photo = ?", photo):
                return
            database.all("DELETE FROM queue WHERE photo = ?", photo)
            findings = findings_as_json(result)
            database.update("photos", photo, graded=now(), model=result.model, findings=findings, picture=picture)
            database.insert("overlays", photo=photo, box=box, outlines=json.dumps(outlines), heat_map=heat_map)
            regroup(database, dossiers_touched(database, photo) | mark_conflicts(database, copies_of(database, photo)))

    def review(self, photo: int, answer: Answer, last_seen: int | None = None) -> Answer:
        """Add a review, and return it with its action. `last_seen` is the last review on the reviewer's screen.

        The same answer twice is one review. Raises ActionNeededError if it needs an action, and RefusedError if
        there is no picture, or if it would replace a review that the reviewer has not seen.
        """
        with self.database.transaction():
            stored = self.photo(photo)
            if not (stored.is_viewable and stored.path.exists()):
                raise RefusedError("there is no picture to review")
            own = [opinion for opinion in stored.opinions if opinion.reviewer_key == answer.reviewer_key]
            if own and own[0].repeats(answer) and not (answer.arbitrates and stored.disputed):
                return own[0]
            replaced = stored.opinions if answer.arbitrates else own
            if last_seen is not None and (unseen := [review for review in replaced if review.id > last_seen]):
                raise RefusedError(f"{unseen[0].reviewer} has just reviewed it in another window; look again first")
            answer = with_action(answer, stored.reviewed)
            self.database.insert("reviews", photo=photo, time=now(), **asdict(answer))
            regroup(self.database, dossiers_touched(self.database, photo))
        return answer

    def correct(
        self,
        photo: int,
        reviewer: str,
        *,
        join: int | None = None,
        patient: str | None = None,
        visit: str | None = None,
        eye: Eye | None = None,
        confirms_id: bool = False,
        set_aside: bool = False,
    ) -> int:
        """Move a photo into the visit `join`, or to a `patient` and `visit` by name, or to an `eye`; or set it aside.

        What is not given stays. `confirms_id` vouches for an id that only a file's name gave, so that it holds
        beyond its folder. The photo's reviews go with it. Return the visit that it is in afterwards.
        """
        database = self.database
        with database.transaction():
            stored = self.photo(photo)
            old, like = stored.acquisition, None
            if join is not None and join != stored.visit:
                like = self._patient_of(join)
                visit = like.visit
            elif patient and patient != old.patient:
                like = Acquisition(patient=patient)
            if like and not (visit or old.visit):
                visit = local_day(stored.received.isoformat())
            new = corrected(old, like, eye, visit and visit_named(visit))
            if confirms_id and new.patient:
                new = replace(new, origins={**new.origins, "patient": "person"})
            filed = {"old": json.dumps(old.as_json()), "new": json.dumps(new.as_json()), "set_aside": set_aside}
            database.insert("corrections", photo=photo, visit=stored.visit, reviewer=reviewer, time=now(), **filed)
            touched = dossiers_touched(database, photo)
            file_photo(database, photo, new, set_aside)
            touched |= dossiers_touched(database, photo) | mark_conflicts(database, copies_of(database, photo))
            regroup(database, touched)
            return self.photo(photo).visit

    def photo(self, photo: int) -> StoredPhoto:
        """A photo that is graded."""
        for found in load_photos(self.database, "id = ?", photo):
            return found
        raise NotStoredError("the photo is not in the store; it may have been deleted")

    def overlays(self, photo: int) -> sqlite3.Row:
        """A graded photo's `box` and `outlines`, as JSON, and its `heat_map`, as PNG."""
        return self.database.one("photo", "SELECT box, outlines, heat_map FROM overlays WHERE photo = ?", photo)

    def copies(self, photo: int) -> list[StoredPhoto]:
        """The first few of the photos that are the same as this one, under whatever patient."""
        with self.database.lock:
            return [self.photo(copy) for copy in copies_of(self.database, photo)[:_MOST_COPIES]]

    def reviewed_photos(self, batch: int | None = None) -> Iterator[StoredPhoto]:
        """Those of one batch, or of all, that have a review and are not set aside."""
        photos = self.database.column(
            """SELECT id FROM photos WHERE batch = coalesce(?, batch) AND NOT set_aside
               AND id IN (SELECT photo FROM reviews) ORDER BY id""",
            batch,
        )
        for start in range(0, len(photos), _AT_A_TIME):
            some = photos[start : start + _AT_A_TIME]
            yield from load_photos(self.database, f"id IN ({marks(some)})", *some)

    def visit(self, visit: int) -> StoredVisit:
        """A visit that has photos, with its final decision and who made it."""
        with self.database.lock:
            dossier, revision = self.database.one(
                "visit", "SELECT dossier, revision FROM visits WHERE id = ? AND summary IS NOT NULL", visit
            )
            found = next(one for one in visits_of(self.database, dossier) if visit in (p.visit for p in one.photos))
            (summary,) = self.lists.these([visit])
        return replace(found, id=visit, revision=revision, waiting=summary["photos_waiting"])

    def revision(self) -> int:
        """It grows with every change to a visit."""
        return int(self.database.column("SELECT coalesce(max(revision), 0) FROM visits")[0])

    def changes(self, since: int, limit: int = _AT_A_TIME) -> list[Change]:
        """The visits that changed after revision `since`, oldest first. Those of an upgraded store have revision 0."""
        rows = self.database.all(
            "SELECT revision, id, changed, state FROM visits WHERE revision > ? ORDER BY revision LIMIT ?", since, limit
        )
        return [
            Change(revision, visit, datetime.fromisoformat(time), "emptied" if state == "aside" else state)
            for revision, visit, time, state in rows
        ]

    def _read(self, contents: bytes, name: str, read_name: bool = True) -> tuple[str, Acquisition]:
        name = name.encode(errors="backslashreplace").decode()  # a file's name need not be valid text
        check_file_size(name, len(contents))
        return name, acquire(contents, name, pattern=self.name_pattern) if read_name else acquire(contents)

    def _patient_of(self, visit: int) -> Acquisition:
        found = self.visit(visit)
        if found.visit.patient is None:
            raise RefusedError("that visit has no patient")
        return replace(found.acquisition, visit=found.visit.name)
