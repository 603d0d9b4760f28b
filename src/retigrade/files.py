"""The one way to write: staged, then swapped in; private; over nothing that Retigrade did not write.

`output_file` and `output_folder` write where a user points. `written_whole` writes within a `private_folder`.

A receipt holds digests of what was written, so that a later run can tell our files from a user's, and from ours
that they have edited. A folder's lies in it. A single file's lies in the user's cache, to leave nothing beside it.
"""

import errno
import hashlib
import json
import os
import secrets
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from retigrade.errors import RetigradeError

Location = str | os.PathLike[str]
#: Says, from its contents, whether a file that has no receipt (as from an earlier release) is Retigrade's.
Recognise = Callable[[Path], bool]

PARTIAL_SUFFIX = ".partial"
#: Folders that hold this file were written by Retigrade; their pictures are not input.
OUTPUT_MARKER = ".retigrade-output"

_HIDDEN = ".retigrade-"
_PRIVATE_FILE, _PRIVATE_FOLDER = 0o600, 0o700
_IS_WINDOWS = os.name == "nt"


@dataclass(frozen=True)
class FolderKind:
    """What one command writes into a folder. Several kinds may share a folder."""

    name: str
    #: Plain names are checked before the work starts, and swapped in last, in this order. Earlier files of ours
    #: that match a name or a glob pattern, and are not written again, are deleted.
    files: tuple[str, ...] = ()
    recognise: Recognise = lambda _: False
    #: Only a model is. It takes the user's usual permissions, and its manifest serves as its receipt.
    shared: bool = False

    @property
    def plain_names(self) -> list[str]:
        """Those of `files` that are not patterns."""
        return [name for name in self.files if "*" not in name]


def is_there(path: Path) -> bool:
    """Ask this before starting afresh. Raises OSError where `Path.exists` would take a failing drive for an empty one.

    A link to nowhere is there, so that reading it fails.
    """
    try:
        path.lstat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


@contextmanager
def output_file(path: Path, recognise: Recognise, inputs: Iterable[Location | None] = ()) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` if the block ends well.

    Raises RetigradeError, before the block, if `path` is one of `inputs`, is not Retigrade's own unedited output,
    lies in a model folder, or is being written by another run.
    """
    target = path.resolve()
    _refuse_model_folder(path)
    _refuse_inputs([path], inputs)
    key = hashlib.sha256(os.fsencode(target)).hexdigest()[:24]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    receipt = _Receipt(cache / "retigrade" / "receipts" / key, target.parent, recognise)
    staged = target.with_name(f"{_HIDDEN}{key}{PARTIAL_SUFFIX}")
    with only_run(target.with_name(f"{_HIDDEN}{key}-lock{PARTIAL_SUFFIX}"), path):
        receipt.check([target.name])
        staged.unlink(missing_ok=True)
        with _staged(staged, target):
            _restrict_on_windows(staged)
            yield staged
            receipt.check([target.name])
            try:
                receipt.add({target.name: staged})
            except OSError:  # as with a read-only home; `recognise` is then all there is
                with suppress(OSError):
                    receipt.file.unlink()


@contextmanager
def output_folder(
    folder: Path, kind: FolderKind, inputs: Iterable[Location | None] = (), *, resume: bool = False
) -> Iterator[Path]:
    """Yield an empty folder to write in. If the block ends well, its files move into `folder`, beside any others.

    With `resume`, it still holds what a run that stopped had put there. Raises RetigradeError as `output_file` does.
    """
    check_folder(folder, kind, inputs)
    was_there, staged = folder.exists(), _part(folder, kind, "staged")
    try:
        with only_run(_part(folder, kind, "lock"), folder):
            _swap_in(folder, kind)
            if not resume:
                shutil.rmtree(staged, ignore_errors=True)
            try:
                staged.mkdir(0o777 if kind.shared else _PRIVATE_FOLDER, exist_ok=True)
                if not kind.shared:
                    _restrict_on_windows(staged)
                (staged / OUTPUT_MARKER).touch(_PRIVATE_FILE)
                yield staged
                _commit(staged, folder, kind)
            except OSError as error:
                _say_where(error, folder)
                raise
            finally:
                if not (resume and _files_in(staged)):
                    shutil.rmtree(staged, ignore_errors=True)
            _swap_in(folder, kind)
    finally:
        if not was_there:
            with suppress(OSError):
                folder.rmdir()  # only if nothing came of it


def check_folder(folder: Path, kind: FolderKind, inputs: Iterable[Location | None] = ()) -> None:
    """Raise now what `output_folder` would, for a command that writes only after long work."""
    if is_there(folder) and not folder.is_dir():
        raise RetigradeError(f"{folder} is a file; expected a folder to write in")
    _refuse_inputs([folder / name for name in kind.plain_names], inputs)
    if kind.shared:
        marks = (mark for depth in ("", "*/", "*/*/") for mark in folder.glob(f"{depth}{_HIDDEN}*"))
        if private := next((mark for mark in marks if f"{_HIDDEN}{kind.name}-" not in str(mark)), None):
            raise RetigradeError(
                f"{private.parent} holds output that names patients, and a model folder is meant for sharing; "
                "give the model a folder of its own"
            )
    else:
        _refuse_model_folder(folder)
    if not is_mid_swap(folder, kind):
        _Receipt.of(folder, kind).check(kind.plain_names)


def is_mid_swap(folder: Path, kind: FolderKind) -> bool:
    """Whether new files are complete, but not all in place: a run is moving them, or was killed while it did."""
    return _part(folder, kind, "ready").is_dir()


def finish_swap(folder: Path, kind: FolderKind) -> None:
    """Call before reading files that must belong together, so that they are all old or all new."""
    if is_mid_swap(folder, kind):
        with only_run(_part(folder, kind, "lock"), folder, seconds=10):
            _swap_in(folder, kind)


def private_folder(folder: Path, names: Iterable[str] = ()) -> Path:
    """Make, or take up again, a working folder that only its owner can open, and return it.

    Raises RetigradeError if it lies in a model folder, or is a user's and holds any of `names` (glob patterns).
    """
    _refuse_model_folder(folder)
    if not (folder / OUTPUT_MARKER).exists():
        for taken in (path for name in names for path in folder.glob(name)):
            raise _not_ours(taken)
    folder.mkdir(_PRIVATE_FOLDER, parents=True, exist_ok=True)
    _restrict(folder)
    _restrict_on_windows(folder)
    (folder / OUTPUT_MARKER).touch(_PRIVATE_FILE)
    return folder


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a private path to write to, which replaces `path`, whatever that holds, if the block ends well."""
    path.parent.mkdir(_PRIVATE_FOLDER, parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    with _staged(partial, path):
        yield partial


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 through `written_whole`."""
    with written_whole(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


@contextmanager
def only_run(lock: Path, output: Path, seconds: float = 0) -> Iterator[None]:
    """Hold the file `lock`, or after `seconds` raise RetigradeError: another run is writing `output`."""
    from filelock import FileLock, Timeout

    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock, mode=_PRIVATE_FILE).acquire(timeout=seconds)
    except Timeout:
        raise RetigradeError(f"another run is writing {output}") from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(output)) from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows refuses, and there filelock removes it
                lock.unlink()


class _Receipt:
    def __init__(self, file: Path, folder: Path, recognise: Recognise) -> None:
        self.file, self._folder, self._recognise = file, folder, recognise
        self._digests: dict[str, list[str]] = {}
        with suppress(OSError, ValueError, TypeError):
            self._digests = dict(json.loads(file.read_bytes()))

    @classmethod
    def of(cls, folder: Path, kind: FolderKind) -> _Receipt:
        return cls(folder / f"{_HIDDEN}{kind.name}.json", folder, kind.recognise)

    def is_ours(self, name: str) -> bool:
        path = self._folder / name
        if path.is_symlink() or not path.is_file():
            return False
        return _digest(path) in self._digests[name] if name in self._digests else self._recognise(path)

    def check(self, names: Iterable[str]) -> None:
        for name in names:
            path = self._folder / name
            for parent in (self._folder / parent for parent in Path(name).parents[:-1]):
                if parent.is_symlink() or parent.is_file():
                    raise _not_ours(parent)
            is_free = not is_there(path) or (path.is_file() and not path.stat().st_size)
            if not is_free and not self.is_ours(name):
                raise _not_ours(path, is_edited=name in self._digests)

    def add(self, staged: dict[str, Path]) -> None:
        """What is about to be replaced stays ours, in case the run stops before it is."""
        self._digests = {name: known for name, known in self._digests.items() if (self._folder / name).exists()}
        for name, new in staged.items():
            self._digests[name] = [_digest(file) for file in (new, self._folder / name) if file.exists()]
        write_text(self.file, json.dumps(self._digests))


def _commit(staged: Path, folder: Path, kind: FolderKind) -> None:
    """All that can fail for want of space comes before the last line, after which the new files count."""
    files, receipt = _files_in(staged), _Receipt.of(folder, kind)
    receipt.check(files)
    stale = [name for name in _matching(folder, kind) if name not in files and receipt.is_ours(name)]
    for file in files.values():
        _flush(file)
        if not kind.shared:
            _restrict(file)
    (staged / OUTPUT_MARKER).write_text(json.dumps(stale))
    if not kind.shared:
        receipt.add(files)
        ours = {Path(name).parts[0] for name in (*files, *stale)}
        # A folder that the user keeps other things in, such as their home, is not ours to close.
        if all(path.name in ours or path.name.startswith(_HIDDEN) for path in folder.iterdir()):
            _restrict(folder)
    staged.rename(_part(folder, kind, "ready"))


def _swap_in(folder: Path, kind: FolderKind) -> None:
    """Only renames and deletes, and may be repeated from any point."""
    if not (ready := _part(folder, kind, "ready")).is_dir():
        return
    files, last = _files_in(ready), kind.plain_names
    for parent in sorted({parent for name in files for parent in Path(name).parents[:-1]}):
        (folder / parent).mkdir(exist_ok=True)
        if not kind.shared:
            _restrict(folder / parent)
    for name in sorted(files, key=lambda name: last.index(name) if name in last else -1):
        files[name].replace(folder / name)
    with suppress(FileNotFoundError):
        for name in set(json.loads((ready / OUTPUT_MARKER).read_bytes())).intersection(_matching(folder, kind)):
            (folder / name).unlink()
            with suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (folder / parent).rmdir()
    shutil.rmtree(ready)


@contextmanager
def _staged(partial: Path, path: Path) -> Iterator[None]:
    try:
        partial.touch(_PRIVATE_FILE, exist_ok=False)
        yield
        _flush(partial)
        partial.replace(path)
    except OSError as error:
        _say_where(error, path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def _say_where(error: OSError, output: Path) -> None:
    if error.errno == errno.ENOSPC and not error.filename:
        error.filename = str(output)


def _refuse_model_folder(path: Path) -> None:
    for folder in (path.resolve(), *path.resolve().parents):
        holds_network = os.path.exists(folder / "network.onnx") or any(folder.glob("members/*/network.onnx"))
        if holds_network and os.path.exists(folder / "manifest.json"):
            raise RetigradeError(
                f"{path} would name patients inside the model folder {folder}, which is meant for sharing; "
                "choose a place outside it"
            )


def _refuse_inputs(outputs: Iterable[Path], inputs: Iterable[Location | None]) -> None:
    present = [path for path in outputs if path.exists()]
    for given in inputs if present else ():
        if given and os.path.exists(given) and any(path.samefile(given) for path in present):
            raise RetigradeError(f"{given} is an input, and would be replaced; choose another place for the output")


def _not_ours(path: Path, is_edited: bool = False) -> RetigradeError:
    cause = "was changed after Retigrade wrote it" if is_edited else "is not Retigrade's earlier output"
    return RetigradeError(f"{path} {cause}, so it is kept; move it, or choose another place for the output")


def _part(folder: Path, kind: FolderKind, role: str) -> Path:
    return folder / f"{_HIDDEN}{kind.name}-{role}{PARTIAL_SUFFIX}"


def _files_in(staged: Path) -> dict[str, Path]:
    files = (path for path in staged.rglob("*") if path.is_file() and path != staged / OUTPUT_MARKER)
    return {path.relative_to(staged).as_posix(): path for path in files}


def _matching(folder: Path, kind: FolderKind) -> set[str]:
    return {path.relative_to(folder).as_posix() for pattern in kind.files for path in folder.glob(pattern)}


def _restrict(path: Path) -> None:
    with suppress(PermissionError):  # a memory stick or a network share may have no permissions to set
        path.chmod(_PRIVATE_FOLDER if path.is_dir() else _PRIVATE_FILE)


def _restrict_on_windows(path: Path) -> None:
    """Modes mean nothing there. A folder's list is inherited, and stays with a file that is renamed out of it."""
    if _IS_WINDOWS:
        rights = "(OI)(CI)F" if path.is_dir() else "F"
        grants = [f"*{who}:{rights}" for who in ("S-1-3-4", "S-1-5-18", "S-1-5-32-544")]  # owner, system, admins
        icacls = Path(os.environ["SYSTEMROOT"], "System32", "icacls.exe")
        subprocess.run([icacls, path.absolute(), "/inheritance:r", "/grant:r", *grants], capture_output=True)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]
