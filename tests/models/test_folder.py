import json
import shutil

import pytest

from retigrade.errors import ModelError
from retigrade.models.folder import BUILT_IN_FOLDER, load_model


def edit_manifest(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("network.onnx", lambda path: path.write_bytes(path.read_bytes()[:-1]), "network.onnx: its checksum"),
        ("weights.safetensors", lambda path: path.unlink(), "weights.safetensors: No such file"),
        ("manifest.json", lambda path: path.unlink(), "manifest.json: No such file"),
        ("manifest.json", lambda path: path.write_text("{"), "manifest.json: not JSON"),
        ("manifest.json", lambda path: edit_manifest(path, size=0), "manifest.json: size"),
        ("manifest.json", lambda path: edit_manifest(path, format=5), "later Retigrade"),
    ],
)
def test_a_damaged_folder_is_refused_by_name(tmp_path, file, damage, message):
    folder = shutil.copytree(BUILT_IN_FOLDER, tmp_path / "clinic")
    damage(folder / file)
    with pytest.raises(ModelError, match=f"clinic.*{message}"):
        load_model(folder)


def test_the_built_in_model_is_small_and_states_its_terms():
    assert sum(path.stat().st_size for path in BUILT_IN_FOLDER.iterdir()) <= 30_000_000
    assert "non-commercial" in load_model().manifest.terms.lower()
