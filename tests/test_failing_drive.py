"""A file on a drive that fails is not a missing file: nothing may start afresh, and so write over it."""

import errno
import os

import pytest

from retigrade.clinic.store import Store
from retigrade.clinic.store.database import DATABASE_FILE
from retigrade.datasets.load import load_data
from retigrade.errors import DataError
from retigrade.federation.ledger import CHECKPOINT_FILE, Ledger
from retigrade.federation.privacy import Budget
from retigrade.federation.site import GROUPS_FILE, Site
from retigrade.files import output_file
from retigrade.models.saving import check_free
from retigrade.photos.find import find_photos
from retigrade.training.stage import claim


def write_results(path):
    with output_file(path, lambda _: False) as staged:
        staged.write_text("results")


USES = {
    "results.csv": write_results,
    "manifest.json": lambda path: check_free(path.parent, overwrite=False),
    "checkpoint.pt": lambda path: claim(path, {}, overwrite=False),
    "privacy.json": Budget.open,
    "new-limit.json": lambda path: Budget.open(path, 3),
    CHECKPOINT_FILE: lambda path: Ledger(path.parent).load(),
    GROUPS_FILE: lambda path: Site(None, None, path.parent),
    DATABASE_FILE: lambda path: Store(path.parent),
    "labels.csv": load_data,
    "photo.jpg": lambda path: find_photos([path]),
}


@pytest.mark.parametrize("name", USES)
def test_the_drives_own_error_is_given_and_the_file_is_kept(tmp_path, monkeypatch, name):
    (path := tmp_path / name).write_text("kept")

    def failing(look):
        def look_unless_ours(at, **options):
            if str(at) == str(path):
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), str(at))
            return look(at, **options)

        return look_unless_ours

    with monkeypatch.context() as patched:
        for look in ("stat", "lstat"):
            patched.setattr(os, look, failing(getattr(os, look)))
        with pytest.raises(OSError, match=name) as raised:
            USES[name](path)
    assert raised.value.errno == errno.ESTALE
    assert path.read_text() == "kept"


def test_a_link_to_a_table_that_is_gone_is_named(tmp_path):
    (path := tmp_path / "labels.csv").symlink_to(tmp_path / "unmounted/labels.csv")
    with pytest.raises(DataError, match=r"labels\.csv"):
        load_data(path)
