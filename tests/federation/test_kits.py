import io
import json
import shutil
import socket
import zipfile
from datetime import UTC, datetime, timedelta

import pytest
from federated_samples import SITES
from samples import run

from retigrade.errors import RetigradeError
from retigrade.federation import kits as kits_module
from retigrade.federation.flare.guard import is_our_job
from retigrade.federation.flare.job import SITE_CONFIG
from retigrade.federation.flare.launcher import tls_context
from retigrade.federation.kits import add_site, make_kits, open_kit
from retigrade.federation.serve import listening_address


def test_init_makes_private_kits_and_keeps_no_authority_key(tmp_path):
    arguments = ("federate", "init", "north", "south", "--host", "127.0.0.1", "--out", tmp_path / "kits")
    assert run(*arguments).returncode == 0
    keys = [file for file in tmp_path.rglob("*") if file.is_file() and b"PRIVATE KEY" in file.read_bytes()]
    assert sorted(file.parent.name for file in keys) == ["coordinator", "north", "south"]
    assert {file.stat().st_mode & 0o077 for file in keys} == {0}
    assert "never overwritten" in run(*arguments).stderr
    with pytest.raises(RetigradeError, match="a kit for `retigrade federate join`"):
        open_kit(tmp_path / "kits/north", "serve")
    with pytest.raises(RetigradeError, match="init --keep-authority"):
        add_site(tmp_path / "kits/authority", "east", tmp_path / "east")
    for names in (["north"], ["north", "North"], ["north", "../south"], ["north", "coordinator"]):
        with pytest.raises(RetigradeError, match="site"):
            make_kits(tmp_path / "more", names, "127.0.0.1", 8002)


def test_a_site_is_added_without_new_kits_for_the_others(kits):
    def others():
        return {file: file.read_bytes() for name in (*SITES, "coordinator") for file in (kits / name).iterdir()}

    before = others()
    assert run("federate", "add-site", kits / "authority", "east").returncode == 0
    assert open_kit(kits / "east", "join").authority.read_bytes() == before[kits / "north/rootCA.pem"]
    assert others() == before
    with pytest.raises(RetigradeError, match="not taken"):
        add_site(kits / "authority", "East", kits / "again")


def test_a_certificate_from_another_federation_is_no_kit(kits, tmp_path):
    make_kits(tmp_path / "foreign", SITES, "127.0.0.1", 8002)
    shutil.copy(tmp_path / "foreign/north/client.crt", kits / "north")
    with pytest.raises(RetigradeError, match="certificate is from another federation"):
        open_kit(kits / "north", "join")


@pytest.mark.parametrize(("days", "cause"), [(-30, "valid from .* clock says"), (400, "expired on .* clock says")])
def test_a_wrong_clock_is_named(kits, monkeypatch, days, cause):
    class Clock:
        now = staticmethod(lambda _: datetime.now(UTC) + timedelta(days))

    monkeypatch.setattr(kits_module, "datetime", Clock)
    with pytest.raises(RetigradeError, match=cause):
        open_kit(kits / "north", "join")


def test_only_the_kits_authority_is_trusted(kits):
    kit = open_kit(kits / "north", "join")
    trusted = tls_context(kit.authority, kit.certificate, kit.key, is_server=False).get_ca_certs()
    assert [certificate["subject"] for certificate in trusted] == [((("commonName", "retigrade"),),)]


def test_a_host_name_that_means_loopback_here_is_refused(monkeypatch):
    monkeypatch.setattr(socket, "gethostbyname", lambda name: "127.0.1.1" if name == "fl-server" else "127.0.0.1")
    monkeypatch.setattr(socket, "create_server", lambda _: io.BytesIO())
    with pytest.raises(RetigradeError, match=r"fl-server means 127\.0\.1\.1, which no other machine can reach"):
        listening_address("fl-server", 8002, None)
    assert listening_address("localhost", 8002, None) == listening_address("fl-server", 8002, "127.0.0.1")


def test_a_site_takes_no_job_but_its_own():
    def app(files):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, values in files.items():
                archive.writestr(name, json.dumps(values))
        return content.getvalue()

    ours = {"config/config_fed_client.json": SITE_CONFIG}
    assert is_our_job(app(ours))
    assert not is_our_job(app(ours | {"custom/train.py": 1}))
    assert not is_our_job(app({"config/config_fed_client.json": SITE_CONFIG | {"components": [{"path": "a.B"}]}}))
    assert not is_our_job(b"no zip")
