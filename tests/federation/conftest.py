import os
import socket
import subprocess
import time

import pytest
from samples import command

from retigrade.federation.kits import make_kits


class Running:
    def __init__(self, arguments, log):
        self.log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                arguments, stderr=file, env=os.environ | {"OMP_NUM_THREADS": "1"}, start_new_session=True
            )

    def says(self, text, times=1):
        deadline = time.monotonic() + 120
        while True:
            has_ended = self.process.poll() is not None
            if self.log.read_text().count(text) >= times:
                return True
            assert not has_ended, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.02)

    def ends(self):
        return self.process.wait(180)


@pytest.fixture
def start(tmp_path):
    """Start `retigrade federate ...`, or a whole command line; none outlives its test."""
    started = []

    def starting(*arguments, whole=None):
        started.append(Running(whole or command("federate", *arguments), tmp_path / f"{len(started)}.log"))
        return started[-1]

    yield starting
    for running in started:
        running.process.kill()
        running.process.wait()


@pytest.fixture
def kits(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        make_kits(tmp_path / "kits", ["north", "south", "west"], "127.0.0.1", probe.getsockname()[1])
    return tmp_path / "kits"
