import errno
import itertools
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

import pytest

from retigrade import files
from retigrade.errors import RetigradeError
from retigrade.files import FolderKind, finish_swap, output_file, output_folder, private_folder


def is_report(path):
    return path.read_text().startswith("report")


REPORT = FolderKind("report", ("pictures/*.jpg", "index.html"), is_report)
OLD = {"index.html": "report 1", "pictures/a.jpg": "a", "pictures/b.jpg": "b"}
NEW = {"index.html": "report 2", "pictures/b.jpg": "b 2", "pictures/c.jpg": "c"}


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write_folder(folder, files, kind=REPORT):
    with output_folder(folder, kind) as staged:
        fill(staged, files)


def write_file(path, text, **options):
    with output_file(path, is_report, **options) as staged:
        staged.write_text(text)


def held(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".retigrade-" not in str(path))
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_file_is_private_replaceable_and_alone(tmp_path):
    out = tmp_path / "results.csv"
    out.write_text("report of an earlier release")
    out.chmod(0o644)
    for text in ("first", "second"):
        write_file(out, text)
        assert (out.read_text(), mode(out), list(tmp_path.iterdir())) == (text, 0o600, [out])


def test_a_users_file_an_edited_one_and_an_input_are_kept(tmp_path):
    out = tmp_path / "results.csv"
    out.write_text("Photo,Final grade")
    with pytest.raises(RetigradeError, match="not Retigrade's"):
        write_file(out, "report")
    out.unlink()
    write_file(out, "report")
    with pytest.raises(RetigradeError, match="is an input"):
        write_file(out, "report 2", inputs=[None, tmp_path / "." / "results.csv"])
    out.unlink()  # as an editor saves
    out.write_text("report, with my notes")
    with pytest.raises(RetigradeError, match="was changed"):
        write_file(out, "report")
    assert held(tmp_path) == {"results.csv": "report, with my notes"}


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(RetigradeError, match="not Retigrade's"), output_file(tmp_path / "r.csv", is_report):
        (tmp_path / "r.csv").write_text("mine")
    assert held(tmp_path) == {"r.csv": "mine"}


def test_a_home_that_cannot_be_written_stops_nothing(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    for text in ("report 1", "report 2"):
        write_file(tmp_path / "r.csv", text)
    assert (tmp_path / "r.csv").read_text() == "report 2"


def test_a_folder_loses_only_our_unedited_files(tmp_path):
    write_folder(tmp_path, OLD | {"pictures/d.jpg": "d"})
    mine = {"notes.txt": "mine", "pictures/mine.jpg": "mine", "pictures/d.jpg": "drawn on"}
    fill(tmp_path, mine)
    write_folder(tmp_path, NEW)
    assert held(tmp_path) == NEW | mine
    for name in ("index.html", "pictures/c.jpg"):
        fill(tmp_path, NEW | {name: "report, edited"})
        with pytest.raises(RetigradeError, match="was changed"):
            write_folder(tmp_path, NEW)
        assert held(tmp_path) == NEW | mine | {name: "report, edited"}


def test_links_are_not_written_through(tmp_path):
    fill(tmp_path, {"album/a.jpg": "report"})
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "pictures").symlink_to(tmp_path / "album")
    with pytest.raises(RetigradeError, match="pictures is not Retigrade's"):
        write_folder(tmp_path / "out", OLD)
    assert held(tmp_path / "album") == {"a.jpg": "report"}


@pytest.mark.parametrize(("beside", "expected"), [({}, 0o700), ({"notes.txt": "mine"}, 0o755)])
def test_an_earlier_releases_folder_becomes_private(tmp_path, beside, expected):
    fill(tmp_path, {"index.html": "report 0", "pictures/old.jpg": "report's picture"} | beside)
    tmp_path.chmod(0o755)
    write_folder(tmp_path, NEW)
    assert held(tmp_path) == NEW | beside
    assert {mode(tmp_path / name) for name in NEW} == {0o600}
    assert (mode(tmp_path), mode(tmp_path / "pictures")) == (expected, 0o700)


def test_on_windows_an_access_list_is_set_before_anything_is_written(tmp_path, monkeypatch):
    closed = []
    monkeypatch.setattr(files, "_IS_WINDOWS", True)
    monkeypatch.setenv("SYSTEMROOT", "C:/Windows")
    monkeypatch.setattr(files.subprocess, "run", lambda words, **_: closed.append(words[1:3]))
    with output_file(tmp_path / "r.csv", is_report) as file, output_folder(tmp_path / "report", REPORT) as folder:
        private = private_folder(tmp_path / "m.run")
        write_folder(tmp_path / "m", {}, FolderKind("model", shared=True))
        assert closed == [[path, "/inheritance:r"] for path in (file, folder, private)]


def test_a_second_run_is_refused_and_disturbs_nothing(tmp_path):
    with output_folder(tmp_path, REPORT) as folder, output_file(tmp_path / "r.csv", is_report) as file:
        fill(folder, OLD)
        file.write_text("first")
        with pytest.raises(RetigradeError, match="another run"):
            write_folder(tmp_path, NEW)
        with pytest.raises(RetigradeError, match="another run"):
            write_file(tmp_path / "r.csv", "second")
        write_folder(tmp_path, {"letter.pdf": "another kind"}, FolderKind("letters"))
    assert held(tmp_path) == OLD | {"r.csv": "first", "letter.pdf": "another kind"}


def test_patients_and_models_never_share_a_folder(tmp_path):
    model = FolderKind("model", shared=True)
    write_folder(tmp_path / "m", {"manifest.json": "{}", "network.onnx": "-"}, model)
    (tmp_path / "link").symlink_to(tmp_path / "m")
    write_folder(tmp_path / "study" / "report", OLD)
    for attempt in (
        lambda: write_file(tmp_path / "link" / "deep" / "r.csv", ""),
        lambda: write_folder(tmp_path / "m", OLD),
        lambda: private_folder(tmp_path / "m" / "tuned.run"),
        lambda: write_folder(tmp_path / "study", {}, model),
    ):
        with pytest.raises(RetigradeError, match="meant for sharing"):
            attempt()
    assert sorted(os.listdir(tmp_path / "m")) == ["manifest.json", "network.onnx"]


def test_a_stopped_run_leaves_nothing_unless_it_resumes(tmp_path):
    for resume in (False, True):
        with suppress(KeyboardInterrupt), output_folder(tmp_path / "out", REPORT, resume=resume) as staged:
            fill(staged, OLD)
            raise KeyboardInterrupt
        assert (tmp_path / "out").exists() == resume
    with output_folder(tmp_path / "out", REPORT, resume=True):
        pass
    assert held(tmp_path / "out") == OLD


def test_a_kill_or_full_disk_at_any_step_leaves_one_whole_output(tmp_path, monkeypatch):
    """A copy taken before a step is what a kill there would leave."""
    for failing in itertools.count():
        out, killed, steps = tmp_path / f"full-{failing}", tmp_path / f"killed-{failing}", itertools.count()
        write_folder(out, OLD)

        def faulty(real, steps=steps, failing=failing, out=out, killed=killed):
            def step(*arguments, **options):
                if next(steps) == failing:
                    shutil.copytree(out, killed)
                    raise OSError(errno.ENOSPC, "No space left on device")
                return real(*arguments, **options)

            return step

        with monkeypatch.context() as patch, suppress(OSError):
            for owner, name in ((os, "fsync"), (os, "rmdir"), (Path, "replace"), (Path, "rename"), (Path, "unlink")):
                patch.setattr(owner, name, faulty(getattr(owner, name)))
            write_folder(out, NEW)
        if not killed.exists():
            break
        for folder in (out, killed):
            again = shutil.copytree(folder, folder.with_suffix(".again"))
            write_folder(again, NEW)
            assert held(again) == NEW
            finish_swap(folder, REPORT)
            assert held(folder) in (OLD, NEW)
    assert failing > 10
