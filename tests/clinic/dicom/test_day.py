"""The real command, with Debian's DICOM programs and real photos, in a network namespace of its own."""

import functools
import io
import os
import shutil
import signal
import subprocess
import sys

import clinic_rig as rig
import pytest
from pydicom import dcmread
from pypdf import PdfReader

TOOLS = ("storescu", "storescp", "echoscu", "dsrdump", "dciodvfy", "Orthanc", "ip")


def in_own_network(test):
    """Runs the test in a second pytest, since a process with threads cannot change its namespace."""

    @functools.wraps(test)
    def inside(**fixtures):
        if rig.has_own_network():
            return test(**fixtures)
        if missing := [name for name in TOOLS if not rig.tool(name)]:
            pytest.skip(f"needs {', '.join(missing)}")
        if not shutil.which("unshare") or subprocess.run(rig.with_own_network("true"), check=False).returncode:
            pytest.skip("needs `unshare -rn`")
        options = (
            "-q",
            "--tb=short",
            "-pno:cacheprovider",
            f"--basetemp={fixtures['tmp_path']}",
            f"{__file__}::{test.__name__}",
        )
        command = rig.with_own_network(sys.executable, "-m", "pytest", *options)
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
        assert "1 passed" in done.stdout, done.stdout + done.stderr
        return None

    return inside


@in_own_network
def test_nothing_is_lost_or_doubled_when_the_server_and_then_the_archive_are_killed(real_data, tmp_path):
    figures = rig.survive_kills(rig.deepdrid_day(real_data, 24, tmp_path / "photos"), tmp_path)
    assert figures["visits"] == 6


@in_own_network
def test_from_camera_and_folder_to_orthanc_and_the_letter(real_data, tmp_path):
    def orthanc(path):
        return rig.fetch(f"http://127.0.0.1:{rig.ORTHANC_HTTP_PORT}/{path}")

    def reports():
        files = (orthanc(f"instances/{instance}/file") for instance in orthanc("instances"))
        found = (dcmread(io.BytesIO(file)) for file in files)
        return sorted((one for one in found if one.Modality == "SR"), key=lambda report: report.InstanceNumber)

    name, store, watched = "Иванов^Иван", tmp_path / "store", tmp_path / "camera"
    sent, written = (
        rig.saved(rig.camera_photo(photo.read_bytes(), "7", eye, PatientName=name), tmp_path / "photos")
        for photo, eye in zip(sorted(real_data.glob("camera/IDRiD_*.jpg")), "LR", strict=False)
    )
    watched.mkdir()
    options = rig.SEND_TO, "--send-after=0.2", f"--watch={watched}", "--dicom-allow=127.0.0.1"
    with rig.orthanc(tmp_path / "orthanc"), rig.serving(store, *options) as server:
        assert len(list(rig.storescu([sent, written], rig.ARCHIVE_PORT, "ARCHIVE"))) == 2
        subprocess.run([rig.tool("echoscu"), "127.0.0.1", str(rig.DICOM_PORT)], check=True)
        assert list(rig.storescu([sent, sent])) == [sent, sent]
        for photo in (sent, written):
            shutil.copy(photo, watched)
        (row,) = rig.eventually(lambda: [row for row in rig.api(store, "/api/visits") if row["photos"] == 2])
        rig.eventually(reports)
        for photo in rig.api(store, f"/review/visits/{row['id']}?reviewer=A")["photos"]:
            answer = {"reviewer": "Grader A", "grade": 2, "action": "refer"}
            rig.api(store, f"/review/photos/{photo['id']}/reviews", answer)
        rig.eventually(lambda: reports()[-1].VerificationFlag == "VERIFIED")
        *_, replaced, final = reports()
        assert rig.listed_in(final, "PredecessorDocumentsSequence") == [replaced.SOPInstanceUID]
        assert (len(orthanc("patients")), len(orthanc("studies")), final.PatientName) == (1, 1, name)
        final.save_as(tmp_path / "final.dcm")
        assert not rig.faults_in(tmp_path / "final.dcm")
        (page,) = PdfReader(io.BytesIO(rig.api(store, f"/review/visits/{row['id']}/letter"))).pages
        assert all(words in page.extract_text() for words in ("Иван Иванов", "Grader A", "see an eye specialist"))
        server.send_signal(signal.SIGTERM)
        server.wait(60)
    assert "Traceback" not in store.with_suffix(".log").read_text()
    assert sorted(os.listdir(watched)) == sorted([sent.name, written.name])
