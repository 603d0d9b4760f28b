"""The review page in real browsers. They call home, so page_checks.py runs in a network namespace of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from clinic.browsers import PROGRAMS
from clinic_rig import with_own_network


@pytest.mark.parametrize("browser", PROGRAMS)
def test_the_page(browser, tmp_path):
    if missing := [name for name in (*PROGRAMS[browser], "unshare") if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)} on the PATH")
    if subprocess.run(with_own_network("true"), check=False).returncode:
        pytest.skip("needs `unshare -rn`")
    checks = Path(__file__).with_name("page_checks.py")
    options = "-q", "--tb=short", "-pno:cacheprovider", f"--basetemp={tmp_path}", "-k", browser
    command = with_own_network(sys.executable, "-m", "pytest", *options, checks)
    done = subprocess.run(command, capture_output=True, text=True, timeout=800, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
