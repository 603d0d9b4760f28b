"""Real processes, on loopback."""

import json
import shutil
import signal
import ssl
import sys
import urllib.request

import psutil
import pytest
from samples import SET_TINY_ROUNDS, run, save_data_set

from retigrade.errors import RetigradeError
from retigrade.federation import link
from retigrade.federation.kits import make_kits, open_kit
from retigrade.federation.shared_model import recipe_for_sites
from retigrade.models.folder import load_model
from retigrade.training.recipes.plan import load_recipe

SITES = ("north", "south", "west")
# Runs a site whose training is changed.
CHANGED_SITE = """
import os, time, numpy
from retigrade.cli.main import main
from retigrade.federation.local import Local
train = Local.train
def changed(self, order, shared):
    *_, (update, weights) = train(self, order, shared)
    first = "backbone.conv_stem.weight"
    %s
    yield update, weights
Local.train = changed
main()
"""


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospitals")
    return {site: save_data_set(folder / f"secret-{site}", 60, 100 * number) for number, site in enumerate(SITES)}


@pytest.fixture
def join(start, kits, tables):
    def joining(site, change=None):
        arguments = ["join", str(kits / site), str(tables[site])]
        return start(*arguments, whole=change and [sys.executable, "-c", CHANGED_SITE % change, "federate", *arguments])

    return joining


def test_a_federation_outlives_its_faults(start, join, kits, tmp_path):
    def held_in(number):
        """Keep a round open until the test is ready."""
        signal_file = str(tmp_path / f"go-{number}")
        return f"while order.round == {number} and not os.path.exists({signal_file!r}): time.sleep(0.05)"

    north = join("north", held_in(3) + "\n    " + held_in(5))
    assert north.says("No coordinator at 127.0.0.1")
    serve = ("serve", kits / "coordinator", "--out", tmp_path / "model", *SET_TINY_ROUNDS, "--set=rounds=6")
    coordinator, west = start(*serve), join("west")
    south = join("south", "if order.round == 2: os.kill(os.getpid(), 9)")
    assert coordinator.says("Round 1 of 6, from north, south, west:")

    # A site dies mid-round, and comes back.
    assert coordinator.says("Round 2 of 6, from north, west:")
    assert coordinator.says("south has left")
    south = join("south")
    assert coordinator.says("south has joined", times=2)
    (tmp_path / "go-3").touch()
    assert coordinator.says("Round 4 of 6, from north, south, west:")
    sockets = [found for one in (coordinator, north) for found in psutil.Process(one.process.pid).net_connections()]
    assert {found.laddr.ip for found in sockets} == {"127.0.0.1"}
    assert [found.status for found in sockets].count("LISTEN") == 1

    # The coordinator is killed mid-round.
    assert north.says("Round 5: training")
    coordinator.process.kill()
    (tmp_path / "go-5").touch()
    coordinator = start(*serve)
    assert coordinator.says("Resuming after round 4")
    assert [one.ends() for one in (coordinator, north, south, west)] == [0] * 4

    model = load_model(tmp_path / "model")
    assert (model.manifest.training["rounds"], model.manifest.training["sites"]) == (6, 3)
    assert model.manifest.training["validation"]["kappa"] > 0.6
    assert {load_model(kits / site / "model").identity for site in SITES} == {model.identity}
    assert "south" in (tmp_path / "model.run/report.html").read_text()
    sent = (kits / "west/model.run/sent.jsonl").read_text()
    assert {json.loads(line)["kind"] for line in sent.splitlines()} == {"update", "scores", "receipt"}
    received = b"".join(file.read_bytes() for file in tmp_path.glob("model*/*")) + sent.encode()
    assert not [private for private in (b"secret-", b"000.png", b'"P10"') if private in received]


def test_bad_weights_are_dropped_and_named_and_ctrl_c_ends_all(start, join, kits, tmp_path):
    coordinator = start("serve", kits / "coordinator", "--out", tmp_path / "model", *SET_TINY_ROUNDS, "--set=rounds=99")
    spoil = "weights[first] = [weights[first] * numpy.nan, weights[first][:1], weights[first]][min(order.round, 3) - 1]"
    south, others = join("south", spoil), [join("north"), join("west")]
    assert coordinator.says("Round 1 of 99: dropped south: backbone.conv_stem.weight holds NaN")
    assert coordinator.says("Round 2 of 99: dropped south: backbone.conv_stem.weight has the wrong shape")
    assert coordinator.says("Round 2 of 99, from north, west:")
    assert coordinator.says("Round 3 of 99, from north, south, west:")
    assert south.says("The coordinator dropped this site's answer")
    for one in (south, coordinator, *others):
        one.process.send_signal(signal.SIGINT)
        assert one.ends() == 130
        assert "Traceback" not in one.log.read_text()


def test_a_foreign_certificate_is_refused(kits, tables, tmp_path):
    kit, heard = open_kit(kits / "coordinator", of_coordinator=True), []
    make_kits(tmp_path / "foreign", SITES, "127.0.0.1", kit.card.port)
    with link.listening(kit, "127.0.0.1", lambda *said: heard.append(said)):
        done = run("federate", "join", tmp_path / "foreign/north", tables["north"])
        assert done.returncode == 2
        assert "from another federation" in done.stderr

        def knock(site):
            """As a client that does not check whom it talks to."""
            context = ssl._create_unverified_context(certfile=site / "client.crt", keyfile=site / "client.key")
            opener = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
            )
            with pytest.raises(OSError) as refusal:  # noqa: PT011
                opener.open(f"https://127.0.0.1:{kit.card.port}/", timeout=20)
            return getattr(refusal.value, "code", "no answer")

        assert (knock(kits / "north"), knock(tmp_path / "foreign/north")) == (404, "no answer")
    assert not heard
    shutil.copy(tmp_path / "foreign/north/client.crt", kits / "north")
    with pytest.raises(RetigradeError, match="certificate is from another federation"):
        open_kit(kits / "north", of_coordinator=False)


def test_a_site_refuses_any_other_order(start, kits, tables):
    order = json.dumps({"kind": "shell", "job": "1", "command": "true"})
    with link.listening(open_kit(kits / "coordinator", of_coordinator=True), "127.0.0.1", lambda *_: (order, b"")):
        site = start("join", kits / "north", tables["north"])
        assert site.ends() == 2
    assert site.says("refused an order")


def test_a_site_cannot_speak_as_another_or_send_objects(start, kits):
    program = f"""
import pathlib, time
from nvflare.fuel.f3.message import Message
from retigrade.federation import kits, link
with link.connecting(kits.open_kit(pathlib.Path({str(kits / "north")!r}), False)) as connection:
    while not connection.is_connected():
        time.sleep(0.05)
    core = connection._cell.core_cell
    core.fire_and_forget("retigrade", "exchange", "server", Message({{"retigrade.message": "objects"}}, {{"a": 1}}))
    own, core.my_info.fqcn = core.my_info.fqcn, "south"
    core.fire_and_forget("retigrade", "exchange", "server", Message({{"retigrade.message": "as south"}}, b"1"))
    core.my_info.fqcn = own
    core.fire_and_forget("retigrade", "exchange", "server", Message({{"retigrade.message": "honest"}}, b"1"))
    time.sleep(1)
"""
    heard = []
    kit = open_kit(kits / "coordinator", of_coordinator=True)
    with link.listening(kit, "127.0.0.1", lambda site, parcel: heard.append((site, parcel[0])) or ("", b"")):
        assert start(whole=[sys.executable, "-c", program]).ends() == 0
    assert heard == [("north", "honest")]


@pytest.mark.parametrize(
    "change",
    [{"teacher": "/home"}, {"backbone": "hf-hub:someone/something"}, {"objective": "tokens"}, {"script": "x.py"}],
)
def test_a_recipe_cannot_reach_outside_a_site(change):
    values = load_recipe("fedddr").settings()
    assert not recipe_for_sites(values).network.pretrained
    with pytest.raises(RetigradeError):
        recipe_for_sites(values | change)


def test_init_makes_private_kits_and_keeps_no_authority_key(tmp_path):
    arguments = ("federate", "init", "north", "south", "--host", "127.0.0.1", "--out", tmp_path / "kits")
    assert run(*arguments).returncode == 0
    keys = [file for file in tmp_path.rglob("*") if file.is_file() and b"PRIVATE KEY" in file.read_bytes()]
    assert sorted(file.parent.name for file in keys) == ["coordinator", "north", "south"]
    assert {file.stat().st_mode & 0o077 for file in keys} == {0}
    assert "never overwritten" in run(*arguments).stderr
    with pytest.raises(RetigradeError, match="a kit for `retigrade federate join`"):
        open_kit(tmp_path / "kits/north", of_coordinator=True)
    for names in (["north"], ["north", "North"], ["north", "../south"], ["north", "coordinator"]):
        with pytest.raises(RetigradeError, match="site"):
            make_kits(tmp_path / "more", names, "127.0.0.1", 8002)
