"""Real processes, each test's in a network namespace of its own."""

import json
import shutil
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from federated_samples import SITES
from samples import save_data_set

import retigrade
from retigrade.federation.existing import export_job, prepare
from retigrade.federation.kits import add_site, make_kits
from retigrade.models.folder import load_model


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospitals")
    return {site: save_data_set(folder / f"secret-{site}", 60, 100 * number) for number, site in enumerate(SITES)}


def is_gone(processes):
    """Once they have ended. In a container, nobody may be there to collect an orphan."""
    for _ in range(100):
        processes = [one for one in psutil.wait_procs(processes, 0.2)[1] if one.status() != psutil.STATUS_ZOMBIE]
        if not processes:
            return True
    return False


# Every port must speak TLS, and say nothing to a client with no certificate.
WITHOUT_A_KIT = """
import contextlib, socket, ssl, sys
for address in sys.argv[1:]:
    tls = ssl._create_unverified_context().wrap_socket(socket.create_connection(address.split(":"), 120))
    with contextlib.suppress(ssl.SSLError, ConnectionError):
        tls.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
        assert not tls.recv(1), address
"""


def test_a_federation_outlives_its_faults(host, tables, tmp_path):
    """Each side is a host of its own. West never comes, and south was added later."""
    make_kits(kits := tmp_path / "our kits", ["north", "west"], "192.0.2.1", 8002, keep_authority=True)
    add_site(kits / "authority", "south", kits / "south")
    hosts = {"north": host.guest(2, "2mbit"), "south": host.guest(3, "1gbit")}
    settings = {"backbone": "regnetx_002", "pretrained": False, "size": 32, "rounds": 3, "start_wait": 0}
    serve = (
        "serve",
        kits / "coordinator",
        "--out",
        tmp_path / "model",
        *(f"--set={k}={v}" for k, v in settings.items()),
    )

    def join(site):
        return hosts[site].federate("join", kits / site, tables[site])

    north = join("north")
    assert north.says("No coordinator at 192.0.2.1")
    coordinator, south = host.federate(*serve), join("south")
    assert coordinator.says("Starting without west")

    # North's update of 9 MB takes longer than FLARE's usual timeouts. Meanwhile, another hospital tries south's kit.
    assert north.says("Round 1: training")
    shutil.copytree(kits / "south", tmp_path / "copy", ignore=shutil.ignore_patterns("model*"))
    copy = host.federate("join", tmp_path / "copy", tables["west"])
    assert copy.ends(2)
    assert copy.says("another machine or process is taking part with the kit of south")
    assert coordinator.says("Round 1 of 3, from north, south:")
    # Each side has one more port, on loopback, for its job's process.
    assert [address.partition(":")[0] for address in host.listening()] == ["127.0.0.1", "192.0.2.1"]
    assert [address.partition(":")[0] for address in hosts["north"].listening()] == ["127.0.0.1"]
    for side in (host, hosts["north"]):
        assert side.start(sys.executable, "-c", WITHOUT_A_KIT, *side.listening()).ends()

    # North is stopped during its next upload. South is no quorum, so the round waits until it comes back.
    sent = kits / "north/model.run/sent.jsonl"
    while sent.read_text().count('"work": "train"') < 2:
        assert north.process.poll() is None
        time.sleep(0.05)
    family = north.family()
    north.process.terminate()
    assert north.ends(128 + signal.SIGTERM, seconds=30)
    assert is_gone(family)
    hosts["north"].run("tc qdisc del dev fed-up root")
    north = join("north")
    assert coordinator.says("Starting a new job, to take in north")
    assert south.says("Round 3: training")

    family = coordinator.family()
    coordinator.process.kill()
    assert is_gone(family)
    assert "dropped" not in coordinator.log.read_text()
    coordinator = host.federate(*serve)
    assert coordinator.says("Resuming after round")
    # Three short rounds may fail to learn, and then all must say so.
    codes = {one.process.wait(600) for one in (coordinator, north, south)}
    model = load_model(tmp_path / "model")
    assert codes == {1 if model.manifest.failure else 0}
    assert (model.manifest.training["rounds"], model.manifest.training["sites"]) == (3, 2)
    assert {load_model(kits / site / "model").identity for site in hosts} == {model.identity}
    assert "south" in (tmp_path / "model.run/report.html").read_text()
    assert {json.loads(line)["kind"] for line in sent.open()} >= {"offer", "uploaded", "seed", "receipt"}
    received = b"".join(file.read_bytes() for file in [*tmp_path.glob("model*/**/*"), sent] if file.is_file())
    assert not [private for private in (b"secret-", b"000.png", b'"P10"') if private in received]


def test_a_site_says_why_it_cannot_trust_what_answers(host, kits, tmp_path):
    make_kits(tmp_path / "foreign", SITES, "127.0.0.1", 8002)
    probes = host.start(sys.executable, Path(__file__).with_name("tls_probes.py"), kits, tmp_path / "foreign")
    assert probes.ends()
    assert dict(line.split(": ", 1) for line in probes.log.read_text().splitlines()) == {
        "ours": "None",
        "foreign": "this kit is from another federation; ask the coordinator for yours",
        "a site's": "127.0.0.1:8002 answers with the kit of 'south', not the coordinator's",
        "proxy": "its certificate was issued by 'Hospital proxy', so a proxy inspects TLS on the way, or another "
        "service has that port. Ask for the address to be exempt from inspection.",
        "foreign site": "refused",
        "answers": "AbortApp AbortCommand CancelResource CheckResource Deploy NotifyJobStatus StartJob",
    }


PROJECT = """
api_version: 3
name: consortium
description: Provisioned with FLARE alone.
participants:
  - {name: localhost, type: server, org: hub, fed_learn_port: 8002}
  - {name: north, type: client, org: north}
  - {name: south, type: client, org: south}
  - {name: lead@example.org, type: admin, org: hub, role: lead}
builders:
  - path: nvflare.lighter.impl.workspace.WorkspaceBuilder
  - path: nvflare.lighter.impl.static_file.StaticFileBuilder
  - path: nvflare.lighter.impl.cert.CertBuilder
  - path: nvflare.lighter.impl.signature.SignatureBuilder
"""
SUBMIT = """
import sys
import time
from nvflare.fuel.flare_api.flare_api import new_secure_session
kit, job, results = sys.argv[1:]
session = new_secure_session("lead@example.org", kit, timeout=300)
name = session.submit_job(job)
session.monitor_job(name, poll_interval=0.5)
print("status", session.get_job_meta(name)["status"])
session.download_job_result(name, results)
session.close()
"""


def test_an_exported_job_runs_on_flares_own_tools(host, tables, tiny_model, tmp_path):
    (tmp_path / "project.yml").write_text(PROJECT)
    provision = ("-m", "nvflare.cli", "provision", "-p", tmp_path / "project.yml", "-w", tmp_path / "flare")
    assert host.start("env", f"HOME={tmp_path}", sys.executable, *provision).ends()
    kits = tmp_path / "flare/consortium/prod_00"
    export_job(job := tmp_path / "job", from_model=tiny_model, settings={"rounds": 1}, sites=SITES[:2])
    assert not [file for file in job.rglob("*") if file.suffix in (".py", ".sh", ".pickle") or file.name == "custom"]
    prepare(kits / "localhost")
    resources = kits / "localhost/local/resources.json"
    resources.write_text(resources.read_text().replace("/tmp/nvflare", str(tmp_path)))
    for name, side in {"localhost": "server", "north": "client", "south": "client"}.items():
        if side == "client":
            prepare(kits / name, [tables[name]])
            assert json.loads((kits / name / "local/resources.json").read_text())["allow_log_streaming"] is False
            rights = {"format_version": "1.0", "permissions": {"lead": {"submit_job": "any", "byoc": "none"}}}
            (kits / name / "local/authorization.json").write_text(json.dumps(rights))
        # As each kit's start.sh does, but in the foreground.
        module, options = f"nvflare.private.fed.app.{side}.{side}_train", ("secure_train=true", "config_folder=config")
        running = host.start(
            *(sys.executable, "-um", module, "-m", kits / name, "-s", f"fed_{side}.json"),
            *("--set", *options, f"uid={name}", f"org={name}"),
        )
        if side == "server":  # the job waits for the sites
            assert running.says("Server started")
    submitted = host.start(sys.executable, "-c", SUBMIT, kits / "lead@example.org", job, tmp_path / "results")
    assert submitted.ends()
    assert submitted.says("status FINISHED:COMPLETED")
    (folder,) = (tmp_path / "results").glob("*/workspace/model")
    assert load_model(folder).manifest.training["started_from"] == load_model(tiny_model).manifest.weights_checksum
    assert load_model(kits / "north/model").manifest.weights_checksum == load_model(folder).manifest.weights_checksum
    grader = retigrade.Grader.load(folder, gate=False)
    healthy, worst = (grader.grade(tables["west"].with_name(name)) for name in ("000.png", "009.png"))
    assert healthy.grade < 2 <= worst.grade
