import errno
import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from retigrade.errors import RetigradeError
from retigrade.models.folder import load_model
from retigrade.models.record import Record, RecordedPhoto, load_record
from retigrade.models.saving import check_free, making_model, save_model

OLD, NEW = (load_model(Path(__file__).parents[1] / "stored" / name) for name in ("model-2", "model-1"))


def save(folder, model):
    record = Record("whole", [RecordedPhoto(model.manifest.weights_checksum, "train", "00")])
    save_model(folder, model.manifest, model.files, record)


def test_a_kill_or_full_disk_at_any_step_leaves_a_model_with_its_record(tmp_path, monkeypatch):
    """A copy taken before a step is what a kill there would leave."""
    monkeypatch.setattr(os, "fsync", lambda _: None)
    found = []
    for failing in itertools.count():
        full, killed, steps = tmp_path / "full", tmp_path / "killed", itertools.count()
        save(full / "m", OLD)

        def faulty(real, steps=steps, failing=failing, full=full, killed=killed):
            def step(*arguments, **options):
                if next(steps) == failing:
                    shutil.copytree(full, killed)
                    raise OSError(errno.ENOSPC, "No space left on device")
                return real(*arguments, **options)

            return step

        with monkeypatch.context() as patch, suppress(OSError):
            for name in ("write_bytes", "write_text", "replace", "rename", "unlink"):
                patch.setattr(Path, name, faulty(getattr(Path, name)))
            save(full / "m", NEW)
        if not killed.exists():
            break
        for folder in (full / "m", killed / "m"):
            model = load_model(folder)
            found.append(model.files == NEW.files)
            assert found[-1] or model.files == OLD.files
            assert [photo.file for photo in load_record(model).photos] == [model.manifest.weights_checksum]
            if found[-1] and folder.parent == killed:
                check_free(folder, overwrite=False)  # the same command may finish
            save(folder, NEW)
            assert sorted(os.listdir(folder)) == ["manifest.json", "network.onnx", "weights.safetensors"]
            with pytest.raises(RetigradeError, match="--overwrite"):
                check_free(folder, overwrite=False)
            shutil.rmtree(folder.parent)
    assert min(found.count(True), found.count(False)) > 8


@pytest.mark.parametrize("name", ["m/manifest.json", "m/network.onnx", "m.run/metrics.csv", "m.run/cache/a.npz"])
def test_a_users_file_is_kept_even_with_overwrite(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text('{"name": "mine"}')
    with pytest.raises(RetigradeError, match="not Retigrade's"), making_model(tmp_path / "m", overwrite=True):
        pass


def test_the_model_can_be_shared_and_its_run_cannot(tmp_path):
    (tmp_path / "m.run").mkdir(0o755)
    (tmp_path / "usual").touch()
    with making_model(tmp_path / "m", overwrite=False) as private:
        save(tmp_path / "m", NEW)
        with pytest.raises(RetigradeError, match="another run"), making_model(tmp_path / "m", overwrite=True):
            pass
    assert {path.stat().st_mode & 0o077 for path in (private, *private.iterdir())} == {0}
    assert {path.stat().st_mode for path in (tmp_path / "m").iterdir()} == {(tmp_path / "usual").stat().st_mode}
