"""A clinic for tests and benchmarks: `retigrade serve`, DCMTK's storescu as the camera, and an archive."""

import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

from PIL import Image
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate

from retigrade.clinic.store import Store

Running = AbstractContextManager[subprocess.Popen[bytes]]

# Fixed ports cannot clash: the programs only ever start in a network namespace of their own.
PAGE_PORT, DICOM_PORT, ARCHIVE_PORT, ORTHANC_HTTP_PORT = 8000, 11112, 11113, 8042
SEND_TO = f"--send-to=ARCHIVE@127.0.0.1:{ARCHIVE_PORT}"
_INSIDE = "RETIGRADE_OWN_NETWORK"


def tool(name: str) -> str | None:
    """The system's program; pynetdicom installs others under the same names."""
    return shutil.which(name, path="/usr/bin:/usr/sbin:/bin:/sbin")


def has_own_network() -> bool:
    """Whether this process was started by `with_own_network`."""
    return _INSIDE in os.environ


def with_own_network(*command: object) -> list[str]:
    """The command, with a loopback that nothing else shares. All that it starts ends with it."""
    script = f'{tool("ip")} link set lo up && {_INSIDE}=1 "$@"'
    return ["unshare", "-rn", "--pid", "--fork", "--kill-child", "sh", "-c", script, "sh", *map(str, command)]


def eventually[Found](find: Callable[[], Found], seconds: float = 120, pause: float = 0.05) -> Found:
    """Wait until `find` returns something true."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s")
        time.sleep(pause)
    return found


def camera_photo(jpeg: bytes, patient: str, eye: str, **attributes: object) -> Dataset:
    """A JPEG as a fundus camera would send it. One patient's photos share a study."""
    photo = Dataset()
    photo.SpecificCharacterSet = "ISO_IR 192"
    photo.SOPClassUID, photo.SOPInstanceUID = uid.OphthalmicPhotography8BitImageStorage, uid.generate_uid()
    photo.StudyInstanceUID, photo.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[patient]), uid.generate_uid()
    photo.PatientID, photo.PatientName, photo.PatientBirthDate = patient, f"Patient^{patient}", "19600102"
    photo.StudyDate, photo.StudyTime, photo.StudyID, photo.AccessionNumber = "20260105", "0930", "1", f"A{patient}"
    photo.Modality, photo.ImageLaterality = "OP", eye
    photo.Columns, photo.Rows = Image.open(io.BytesIO(jpeg)).size
    photo.SamplesPerPixel, photo.PhotometricInterpretation, photo.PlanarConfiguration = 3, "YBR_FULL_422", 0
    photo.BitsAllocated, photo.BitsStored, photo.HighBit, photo.PixelRepresentation = 8, 8, 7, 0
    photo.add_new("PixelData", "OB", encapsulate([jpeg]))
    photo["PixelData"].is_undefined_length = True
    photo.update(attributes)
    photo.ensure_file_meta()
    photo.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    return photo


def saved(photo: Dataset, folder: Path) -> Path:
    """Write the photo under its UID."""
    folder.mkdir(parents=True, exist_ok=True)
    photo.save_as(path := folder / f"{photo.SOPInstanceUID}.dcm", enforce_file_format=True)
    return path


def deepdrid_day(data: Path, count: int, folder: Path) -> list[Path]:
    """Real photos, two of each eye, in the order of their patients."""
    photos = sorted(data.glob("deepdrid/images/*/*_[lr][12].jpg"))[:count]
    eyes = ((photo, photo.stem[-2].upper()) for photo in photos)
    return [saved(camera_photo(photo.read_bytes(), f"P{photo.parent.name}", eye), folder) for photo, eye in eyes]


@contextmanager
def _listening(port: int, *command: object, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    if not has_own_network():
        raise RuntimeError("storescp listens on every address: start this through with_own_network")

    def is_open() -> bool:
        if process.poll() is not None:
            raise RuntimeError(log.read_text())
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with log.open("ab") as output, subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as process:
        try:
            eventually(is_open)
            yield process
        finally:
            process.kill()


def serving(store: Path, *options: object) -> Running:
    """`retigrade serve`, which is killed when the block ends. Its output goes to STORE.log."""
    ports = f"--port={PAGE_PORT}", f"--dicom-port={DICOM_PORT}"
    command = sys.executable, "-m", "retigrade", "serve", "--store", store, *ports, *options
    return _listening(PAGE_PORT, *command, log=store.with_suffix(".log"))


def storescp(folder: Path) -> Running:
    """DCMTK's archive, which is killed when the block ends."""
    folder.mkdir(exist_ok=True)
    command = tool("storescp"), "--output-directory", folder, ARCHIVE_PORT
    return _listening(ARCHIVE_PORT, *command, log=folder.with_suffix(".log"))


def orthanc(folder: Path) -> Running:
    """Orthanc, which knows only Retigrade and the camera, and is killed when the block ends."""
    folder.mkdir(exist_ok=True)
    settings = {
        **{"StorageDirectory": str(folder), "IndexDirectory": str(folder), "HttpPort": ORTHANC_HTTP_PORT},
        **{"DicomAet": "ARCHIVE", "DicomPort": ARCHIVE_PORT, "DicomCheckCalledAet": True},
        **{"DicomAlwaysAllowStore": False, "DefaultEncoding": "Utf8"},
        "DicomModalities": {title: [title, "127.0.0.1", DICOM_PORT] for title in ("RETIGRADE", "STORESCU")},
    }
    (configuration := folder.with_suffix(".json")).write_text(json.dumps(settings))
    return _listening(ORTHANC_HTTP_PORT, tool("Orthanc"), configuration, log=folder.with_suffix(".log"))


def storescu(files: Sequence[Path], port: int = DICOM_PORT, called: str = "RETIGRADE") -> Iterator[Path]:
    """Send the files over one association, and yield each one that is answered with success."""
    command = [tool("storescu"), "-v", "--propose-jpeg8", "--call", called, "127.0.0.1", port, *files]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as scu:
        for line in scu.stdout or ():
            if sending := re.search(r"Sending file: (.*)", line):
                file = Path(sending[1])
            elif "Received Store Response (Success)" in line:
                yield file


def api(store: Path, path: str, body: object = None, method: str | None = None) -> Any:
    """Call the server that `serving` started. JSON is decoded."""
    headers = {"Authorization": f"Bearer {(store / 'token').read_text().strip()}", "Content-Type": "application/json"}
    sent = None if body is None else json.dumps(body).encode()
    return fetch(urllib.request.Request(f"http://127.0.0.1:{PAGE_PORT}{path}", sent, headers, method=method))


def fetch(request: str | urllib.request.Request) -> Any:
    """An HTTP answer, past any proxy. JSON is decoded."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
        return json.load(answer) if "json" in answer.headers.get("Content-Type", "") else answer.read()


def listed_in(report: Dataset, sequence: str) -> list[str]:
    """The UIDs in one of a report's lists of other instances."""
    series = (series for study in report.get(sequence, ()) for series in study.ReferencedSeriesSequence)
    return [instance.ReferencedSOPInstanceUID for each in series for instance in each.ReferencedSOPSequence]


def faults_in(report: Path) -> list[str]:
    """What dsrdump and dciodvfy hold against a report."""
    dump = subprocess.run([str(tool("dsrdump")), report], capture_output=True, check=False)
    check = subprocess.run([str(tool("dciodvfy")), report], capture_output=True, check=False)
    said = (dump.stderr + check.stderr).decode(errors="replace").splitlines()
    faults = [line for line in said if line.startswith(("Error", "Abort", "E:", "F:"))]
    return faults or ([] if dump.returncode == check.returncode == 0 else said or ["failed"])


def survive_kills(files: Sequence[Path], scratch: Path) -> dict[str, int]:
    """Kill the server, and later the archive, while the photos are sent, and check that nothing is lost or doubled.

    The camera sends again only what was not acknowledged.
    """
    store, archive, options = scratch / "store", scratch / "archive", (SEND_TO, "--send-after=0.2")
    acknowledged: list[Path] = []
    with ExitStack() as running:
        first_archive = running.enter_context(storescp(archive))
        with serving(store, *options) as server:
            for file in storescu(files[: len(files) * 2 // 3]):
                acknowledged.append(file)
                if len(acknowledged) == len(files) // 3:
                    server.kill()
        before_the_kill = len(acknowledged)
        running.enter_context(serving(store, *options))
        eventually(lambda: len(list(archive.iterdir())) >= len(files) // 24)
        first_archive.kill()
        while_it_was_up = len(list(archive.iterdir()))
        acknowledged += storescu(files[before_the_kill:])
        eventually(lambda: "does not answer" in (api(store, "/review/pulse")["outbox"]["error"] or ""), 600)
        first_archive.wait()
        running.enter_context(storescp(archive))
        expected = sorted(file.stem for file in files)
        eventually(lambda: sorted(_cited_by_the_latest(archive)) == expected, 600, pause=0.2 + len(files) / 200)
        eventually(lambda: not api(store, "/review/pulse")["outbox"]["waiting"])
    assert acknowledged == list(files)
    with Store(store) as opened:
        visits = [opened.visit(change.visit) for change in opened.changes(0, len(files)) if change.state == "open"]
        kept = sorted(photo.model.acquisition.header.instance_uid for visit in visits for photo in visit.photos)
        assert (kept, opened.waiting()) == (expected, 0)
    reports = list(archive.iterdir())
    assert not [fault for report in reports for fault in faults_in(report)]
    return {
        "photos, each acknowledged and graded once": len(kept),
        "acknowledged before the server was killed": before_the_kill,
        "visits": len(visits),
        "reports before the archive was killed": while_it_was_up,
        "reports in the end": len(reports),
    }


def _cited_by_the_latest(archive: Path) -> list[str]:
    """The photos in each patient's latest report. Nothing, while a report is missing or half written."""
    by_patient: dict[str, dict[str, Dataset]] = defaultdict(dict)
    for file in archive.iterdir():
        try:
            report = dcmread(file)
            by_patient[report.PatientID][report.SOPInstanceUID] = report
            report.ContentSequence[-1].TextValue  # noqa: B018
        except Exception:  # pydicom raises all kinds on half a file
            return []
    cited = []
    for reports in by_patient.values():
        replaced = [old for report in reports.values() for old in listed_in(report, "PredecessorDocumentsSequence")]
        latest = reports.keys() - replaced
        if len(latest) != 1 or len(replaced) != len(reports) - 1:
            return []
        cited += listed_in(reports[latest.pop()], "CurrentRequestedProcedureEvidenceSequence")
    return cited
