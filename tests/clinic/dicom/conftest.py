import itertools
import subprocess

import pytest
from clinic_rig import camera_photo, tool
from samples import drawn_eye, encoded


@pytest.fixture
def shoot():
    """Makes a camera's DICOM photo, each of another eye."""
    seeds = itertools.count()

    def shot(patient="P1", eye="L", **attributes):
        return camera_photo(encoded(drawn_eye(next(seeds)), "JPEG"), patient, eye, **attributes)

    return shot


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """Self-signed for 127.0.0.1: (certificate, key) by owner."""
    if not tool("openssl"):
        pytest.skip("needs openssl")
    folder = tmp_path_factory.mktemp("tls")
    made = {name: (folder / f"{name}.pem", folder / f"{name}.key") for name in ("ours", "theirs", "stranger")}
    for name, (cert, key) in made.items():
        options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -addext subjectAltName=IP:127.0.0.1"
        command = [tool("openssl"), *options.split(), "-subj", f"/CN={name}", "-out", cert, "-keyout", key]
        subprocess.run(command, check=True, capture_output=True)
    return made
