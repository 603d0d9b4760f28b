"""Read model folders."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from retigrade.errors import ModelError
from retigrade.files import FolderKind, Location, finish_swap
from retigrade.models.manifest import (
    FORMAT,
    GATE_FILE,
    HEAT_FILE,
    MANIFEST_FILE,
    MEMBERS_FOLDER,
    NETWORK_FILE,
    WEIGHTS_FILE,
    Manifest,
)

BUILT_IN_NAME = "built-in"
BUILT_IN_FOLDER = Path(__file__).parent / "builtin"
RECORD_FILE = "record.json"

_NETWORK_FILES = (NETWORK_FILE, WEIGHTS_FILE, GATE_FILE, HEAT_FILE, MANIFEST_FILE)


@dataclass(frozen=True)
class Model:
    """A model folder, read and checked."""

    folder: Path
    manifest: Manifest
    #: The folder's name and a digest of the manifest, which covers weights, calibration and thresholds.
    identity: str
    manifest_text: bytes
    #: Each file's contents, as they were when their checksum was compared.
    files: dict[str, bytes]
    #: An ensemble's, by name. Each is a single network.
    members: dict[str, Model] = field(default_factory=dict)

    @property
    def networks(self) -> list[Model]:
        """An ensemble's members, or else the model itself."""
        return list(self.members.values()) or [self]

    @property
    def reader(self) -> Model:
        """The network whose heads say all but the grade: the first of those with the most."""
        return max(self.networks, key=lambda network: len(network.manifest.calibration.thresholds))


def load_model(location: Location | None = None) -> Model:
    """None and "built-in" mean the model inside the package. Raises ModelError for a folder that is not whole."""
    folder = BUILT_IN_FOLDER if location is None or str(location) == BUILT_IN_NAME else Path(location)
    finish_swap(folder, MODEL_FOLDER)
    return _load(folder, is_member=False)


def _load(folder: Path, is_member: bool) -> Model:
    if not folder.is_dir():
        raise ModelError(f"{folder}: no such model folder")
    text = _read(folder / MANIFEST_FILE)
    try:
        written = json.loads(text)
        if isinstance(written, dict) and isinstance(written.get("format"), int) and written["format"] > FORMAT:
            raise ModelError(f"{folder}: written by a later Retigrade (format {written['format']}); upgrade to open it")
        manifest = Manifest.model_validate(written)
    except ValidationError as error:
        fault = error.errors()[0]
        raise _damaged(folder / MANIFEST_FILE, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    except ValueError as error:
        raise _damaged(folder / MANIFEST_FILE, f"not JSON: {error}") from None
    members = {}
    if manifest.ensemble:
        if is_member:
            raise _damaged(folder / MANIFEST_FILE, "a member must be a single network")
        members = {name: _load(folder / MEMBERS_FOLDER / name, is_member=True) for name in manifest.ensemble.weights}
        files = member_files(members)
    else:
        names = {NETWORK_FILE, WEIGHTS_FILE, manifest.gate.file} | ({HEAT_FILE} & manifest.checksums.keys())
        files = {name: _read(folder / name) for name in sorted(names)}
    for name, contents in files.items():
        is_vouched_for = members and not name.endswith(MANIFEST_FILE)  # by its member's manifest
        if not is_vouched_for and checksum(contents) != manifest.checksums.get(name):
            raise _damaged(folder / name, "its checksum differs from the manifest's")
    name = BUILT_IN_NAME if folder == BUILT_IN_FOLDER else folder.resolve().name
    digest = checksum(json.dumps(written, sort_keys=True).encode())
    return Model(folder, manifest, f"{name}-{digest[:8]}", text, files, members)


def member_files(members: Mapping[str, Model]) -> dict[str, bytes]:
    """An ensemble holds each member's whole folder."""
    return {
        f"{MEMBERS_FOLDER}/{name}/{file}": contents
        for name, member in members.items()
        for file, contents in (member.files | {MANIFEST_FILE: member.manifest_text}).items()
    }


def checksum(contents: bytes) -> str:
    """SHA-256, in hexadecimal."""
    return hashlib.sha256(contents).hexdigest()


def run_folder(model_folder: Path) -> Path:
    """Where a model's private files lie."""
    folder = model_folder.resolve()
    return folder.with_name(f"{folder.name}.run")


def model_files_in(folder: Path) -> list[Path]:
    """The files there that have the names of a model's."""
    return [file for pattern in MODEL_FOLDER.files for file in folder.glob(pattern)]


def _is_model_file(file: Path) -> bool:
    folder = file.parents[2] if file.match(f"*/{MEMBERS_FOLDER}/*/*") else file.parent
    for manifest in (file.with_name(MANIFEST_FILE), folder / MANIFEST_FILE):
        try:
            written = json.loads(manifest.read_bytes())
            listed = (MANIFEST_FILE, *written["checksums"]) if "preparation" in written else ()
            return file.relative_to(manifest.parent).as_posix() in listed
        except KeyError, TypeError:
            return False
        except FileNotFoundError, ValueError:
            continue
    return (run_folder(folder) / RECORD_FILE).exists()  # damaged, or left by an earlier release that was killed


MODEL_FOLDER = FolderKind(
    "model", (*(f"{MEMBERS_FOLDER}/*/{name}" for name in _NETWORK_FILES), *_NETWORK_FILES), _is_model_file, shared=True
)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise _damaged(path, str(error.strerror)) from None


def _damaged(path: Path, cause: str) -> ModelError:
    return ModelError(f"{path.parent} is not a whole model folder: {path.name}: {cause}")
