"""Write a model folder and its record, so that a run that stops leaves the old pair or the new one."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from retigrade.errors import RetigradeError
from retigrade.files import OUTPUT_MARKER, check_folder, is_mid_swap, is_there, only_run, output_folder, write_text
from retigrade.models.folder import BUILT_IN_NAME, MODEL_FOLDER, RECORD_FILE, checksum, run_folder
from retigrade.models.manifest import MANIFEST_FILE, Manifest
from retigrade.models.record import NEXT_RECORD_FILE, Record, make_run_folder


def check_free(folder: Path, overwrite: bool) -> None:
    """Raise RetigradeError if a model cannot go there. What a killed run left is no obstacle."""
    if str(folder) == BUILT_IN_NAME:
        raise RetigradeError(f"{BUILT_IN_NAME} names the model inside the package; choose another --out")
    check_folder(folder, MODEL_FOLDER)
    if not overwrite and is_there(folder / MANIFEST_FILE) and not _is_unfinished(folder):
        raise RetigradeError(f"{folder} already holds a model. Choose another --out, or replace it with --overwrite.")


@contextmanager
def making_model(folder: Path, overwrite: bool, process: int = 0) -> Iterator[Path]:
    """Keep other runs out of `folder`, and yield its private run folder. Raises as `check_free` does."""
    check_free(folder, overwrite)
    private = make_run_folder(folder)
    try:
        with only_run(private / f"process-{process}.lock", folder):
            yield private
    finally:
        with suppress(OSError):
            if [path.name for path in private.iterdir()] == [OUTPUT_MARKER]:
                (private / OUTPUT_MARKER).unlink()
                private.rmdir()


def save_model(folder: Path, manifest: Manifest, files: Mapping[str, bytes], record: Record) -> None:
    """Replace any model in `folder`, and its record. Other files there are kept."""
    text, private = manifest.as_json().encode(), make_run_folder(folder)
    with output_folder(folder, MODEL_FOLDER) as staged:
        for name, contents in {**files, MANIFEST_FILE: text}.items():
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).write_bytes(contents)
        write_text(private / NEXT_RECORD_FILE, record.as_json(manifest.weights_checksum, checksum(text)))
    (private / NEXT_RECORD_FILE).replace(private / RECORD_FILE)


def _is_unfinished(folder: Path) -> bool:
    with suppress(OSError, ValueError, KeyError):
        waiting = json.loads((run_folder(folder) / NEXT_RECORD_FILE).read_bytes())
        if waiting["manifest"] == checksum((folder / MANIFEST_FILE).read_bytes()):
            return True
    return is_mid_swap(folder, MODEL_FOLDER)
