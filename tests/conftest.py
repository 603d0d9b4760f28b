import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from marked_samples import TINY_TASKS, save_marked_set
from PIL import Image
from samples import RETINA, TINY, TINY_EIT, save_data_set

import retigrade
from retigrade.datasets.load import load_data

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Three workers, so that each trained model is made once, and tests that mostly wait run beside the rest."""
    for item in items:
        area = item.path.relative_to(Path(__file__).parent).parts[0]
        group = "federation" if area == "federation" else "clinic" if area in ("clinic", "cli", "photos") else "rest"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("RETIGRADE_DATA"):
        pytest.skip("needs the public data sets: set RETIGRADE_DATA to their folder (docs/development.md)")
    return Path(os.environ["RETIGRADE_DATA"])


@pytest.fixture(scope="session")
def severe_photos(real_data):
    """Training photos of grade 3, with many lesions."""
    photos = load_data(real_data / "all.csv").photos
    return [photo.path for photo in photos if (photo.source, photo.split, photo.grade) == ("idrid", "train", 3)][:12]


@pytest.fixture(scope="session")
def retina():
    """A real photo, neither square nor symmetric, so that a wrong turn shows."""
    return np.asarray(Image.open(RETINA).resize((800, 800), Image.Resampling.LANCZOS))[40:-20]


@pytest.fixture(scope="session")
def grader():
    return retigrade.Grader.load()


@pytest.fixture(scope="session")
def drawn_table(tmp_path_factory):
    return save_data_set(tmp_path_factory.mktemp("drawn"), 120)


@pytest.fixture(scope="session")
def tiny_model(drawn_table, tmp_path_factory):
    return retigrade.train(drawn_table, tmp_path_factory.mktemp("models") / "tiny", settings=TINY).folder


@pytest.fixture(scope="session")
def tiny_eit(drawn_table, tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "eit"
    return retigrade.train(drawn_table, out, recipe="eit", settings=TINY_EIT).folder


@pytest.fixture(scope="session")
def marked_tables(tmp_path_factory):
    return save_marked_set(tmp_path_factory.mktemp("marked"), 140)


@pytest.fixture(scope="session")
def marked_model(marked_tables, tmp_path_factory):
    return retigrade.train(marked_tables, tmp_path_factory.mktemp("models") / "marked", settings=TINY_TASKS).folder
