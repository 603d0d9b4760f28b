import os
import shutil

import pytest
from samples import as_dicom, drawn_eye, encoded

from retigrade.clinic import limits
from retigrade.clinic.watch import SECONDS_OF_PATIENCE, WatchedFolder
from retigrade.errors import RetigradeError

JPEG = encoded(drawn_eye(0), "JPEG")


class Taken(list):
    """Stands in for the store."""

    def __init__(self, folder):
        self.folder, self.error = folder, None

    def accept(self, contents, name, source):
        if self.error:
            raise self.error
        self.append((name, contents))


@pytest.fixture
def taken(tmp_path):
    (tmp_path / "store").mkdir()
    return Taken(tmp_path / "store")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "camera").mkdir()
    return tmp_path / "camera"


def look(watched, *times):
    for now in times:
        while not watched.take_ready(now):
            pass


@pytest.mark.parametrize(
    "whole", [JPEG, encoded(drawn_eye(0)), encoded(drawn_eye(0), "TIFF"), as_dicom(drawn_eye(0))], ids=len
)
def test_a_file_is_taken_only_when_whole_however_its_writer_stalls(folder, taken, whole):
    watched = WatchedFolder(folder, taken)
    for step, length in enumerate((0, 140, len(whole) // 2)):
        (folder / "1_left").write_bytes(whole[:length])
        look(watched, 100 * step, 100 * step + 60)
    (folder / "1_left").write_bytes(whole)
    look(watched, 300, 301)
    assert not taken
    look(watched, 302, 400)
    assert taken == [("1_left", whole)]


def test_a_file_that_never_decodes_is_shown_in_the_end(folder, taken):
    (folder / "1_left.jpg").write_bytes(JPEG[:500])
    look(WatchedFolder(folder, taken), 0, 5, SECONDS_OF_PATIENCE)
    assert taken == [("1_left.jpg", JPEG[:500])]


def test_a_restart_takes_what_was_missed_or_replaced_and_changes_nothing(folder, taken):
    for name in ("old.jpg", "replaced.jpg", "copying.jpg.part", ".rsync.jpg.x1", "Thumbs.db", "notes.txt"):
        (folder / name).write_bytes(JPEG)
    look(WatchedFolder(folder, taken), 0, 2)
    assert sorted(name for name, _ in taken) == ["old.jpg", "replaced.jpg"]
    taken.clear()
    (folder / "day 2").mkdir()
    for name in ("day 2/new.jpg", "replaced.jpg"):
        (folder / name).write_bytes(encoded(drawn_eye(1), "JPEG"))
        os.utime(folder / name, (1, 1))
    before = {path: path.stat().st_ctime_ns for path in (folder, *folder.rglob("*"))}
    look(WatchedFolder(folder, taken), 0, 2)
    assert sorted(name for name, _ in taken) == ["day 2/new.jpg", "replaced.jpg"]
    assert {path: path.stat().st_ctime_ns for path in (folder, *folder.rglob("*"))} == before


@pytest.mark.parametrize("error", [limits.QueueFullError("full"), OSError(28, "No space left on device")])
def test_a_file_that_cannot_be_stored_now_is_taken_later(folder, taken, error):
    (folder / "1_left.jpg").write_bytes(JPEG)
    watched, taken.error = WatchedFolder(folder, taken), error
    look(watched, 0, 2)
    taken.error = None
    look(watched, 20)
    assert taken == [("1_left.jpg", JPEG)]


def test_a_lost_share_and_a_huge_file_are_each_reported_once(folder, taken, caplog, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", len(JPEG))
    watched = WatchedFolder(folder, taken)
    shutil.rmtree(folder)
    look(watched, 0, 2)
    folder.mkdir()
    (folder / "1_left.jpg").write_bytes(JPEG)
    (folder / "film.avi").write_bytes(JPEG * 2)
    look(watched, 4, 6, 30)
    assert taken == [("1_left.jpg", JPEG)]
    assert [caplog.text.count(words) for words in ("No such file", "over the limit")] == [1, 1]


def test_a_folder_that_cannot_be_watched_is_refused(tmp_path, taken):
    for wrong in (tmp_path / "typo", taken.folder):
        with pytest.raises(RetigradeError, match="--watch"):
            WatchedFolder(wrong, taken)
