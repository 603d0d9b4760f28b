import os
import subprocess
import sys
import time

import psutil
import pytest
from federated_samples import SITES
from samples import command

from retigrade.federation.kits import make_kits

# A background shell ignores SIGINT, and its children would too.
WITH_CTRL_C = ["env", "--default-signal=INT"]
HOLD = [sys.executable, "-c", "import sys; print(flush=True); sys.stdin.read()"]


class Running:
    def __init__(self, arguments, log):
        self.log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [*WITH_CTRL_C, *map(str, arguments)],
                stdout=file,
                stderr=file,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
                start_new_session=True,
            )

    def says(self, text, times=1):
        deadline = time.monotonic() + 300
        while True:
            has_ended = self.process.poll() is not None
            if self.log.read_text().count(text) >= times:
                return True
            assert not has_ended, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)

    def ends(self, code=0, seconds=400):
        assert self.process.wait(seconds) == code, self.log.read_text()
        return True

    def family(self):
        own = psutil.Process(self.process.pid)
        return [own, *own.children(recursive=True)]


class Host:
    """A network namespace with only loopback. FLARE never runs outside one."""

    def __init__(self, folder, unshare=("unshare", "--map-root-user", "--net")):
        self._folder, self._started, self._guests = folder, [], []
        self._holder = subprocess.Popen([*unshare, *HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self._holder.stdout.readline():
            pytest.skip("needs network namespaces (unshare --map-root-user --net)")
        self._enter = ["nsenter", f"--target={self._holder.pid}", "--user", "--net", "--preserve-credentials"]
        self.run("ip link set lo up")

    def run(self, line):
        return subprocess.run([*self._enter, *line.split()], check=True, stdout=subprocess.PIPE, text=True).stdout

    def listening(self):
        return sorted(line.split()[3] for line in self.run("ss -Hltn").splitlines())

    def start(self, *arguments):
        self._started.append(Running([*self._enter, *arguments], self._folder / f"{len(self._started)}.log"))
        return self._started[-1]

    def federate(self, *arguments):
        return self.start(*command("federate", *arguments))

    def guest(self, number, uplink):
        """Another host, joined by a veth pair. It reaches this one at 192.0.2.1."""
        (folder := self._folder / f"host-{number}").mkdir()
        self._guests.append(guest := Host(folder, [*self._enter, "unshare", "--net"]))
        self.run(f"ip link add fed-{number} type veth peer name fed-up netns {guest._holder.pid}")
        for host, link, own, other in ((self, f"fed-{number}", 1, number), (guest, "fed-up", number, 1)):
            host.run(f"ip address add 192.0.2.{own} peer 192.0.2.{other} dev {link}")
            host.run(f"ip link set {link} up")
        guest.run(f"tc qdisc add dev fed-up root tbf rate {uplink} burst 32kb latency 400ms")
        return guest

    def close(self):
        for guest in self._guests:
            guest.close()
        for running in self._started:
            for process in running.family() if running.process.poll() is None else ():
                process.kill()
            running.process.wait()
        self._holder.communicate()


@pytest.fixture
def host(tmp_path):
    if sys.platform != "linux":
        pytest.skip("needs Linux's network namespaces")
    made = Host(tmp_path)
    yield made
    made.close()


@pytest.fixture
def kits(tmp_path):
    make_kits(tmp_path / "kits", SITES, "127.0.0.1", 8002, keep_authority=True)
    return tmp_path / "kits"
