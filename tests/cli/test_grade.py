import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from PIL import Image, ImageOps
from samples import RETINA, SKIMAGE_DATA, as_dicom, command, run

HEADER = "file,patient,eye,status,action,grade,label,p0,p1,p2,p3,p4,p_refer,refer,quality,reason,model,"
HEADER += "urgent,p_urgent,oedema,p_oedema,p_other_disease,eye_seen,view,visit"


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    shutil.copy(RETINA, folder / "10_left.JPG")
    return folder


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def without(modules, *arguments):
    program = f"import sys; sys.modules.update(dict.fromkeys({modules})); from retigrade.cli.main import main; main()"
    return subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True, check=False
    )


def test_every_file_gets_a_row_and_none_is_changed(photos, retina, tmp_path):
    (photos / "IM0001").write_bytes(as_dicom(retina, PatientID="A1", ImageLaterality="R"))
    (photos / "cut.jpg").write_bytes(RETINA.read_bytes()[:9000])
    shutil.copy(SKIMAGE_DATA / "chelsea.png", photos)
    (photos / "Thumbs.db").touch()
    before = {path: path.read_bytes() for path in photos.iterdir()}
    done = run("grade", photos, "--out", tmp_path / "results.csv")
    assert (done.returncode, done.stdout) == (1, "")
    assert "2 graded, 1 ungradable, 1 unreadable" in done.stderr
    assert "Thumbs.db" in done.stderr
    text = (tmp_path / "results.csv").read_text()
    assert text.splitlines()[0] == HEADER
    assert [
        tuple(row[name] for name in ("patient", "eye", "status", "action", "grade", "refer")) for row in rows_of(text)
    ] == [
        ("10", "left", "graded", "routine", "0", "false"),
        ("A1", "right", "graded", "routine", "0", "false"),
        ("", "", "ungradable", "retake", "", ""),
        ("", "", "unreadable", "retake", "", ""),
    ]
    assert {path: path.read_bytes() for path in photos.iterdir()} == before


def test_json_lines_and_standard_output_agree(photos, tmp_path):
    assert run("grade", photos, "--out", tmp_path / "results.jsonl").returncode == 0
    row = json.loads((tmp_path / "results.jsonl").read_text())
    assert ",".join(row) == HEADER
    assert (row["refer"], row["p0"]) == (False, float(rows_of(run("grade", photos).stdout)[0]["p0"]))


def test_users_text_stays_text(photos, retina):
    (photos / "=1+<img src=x>").write_bytes(as_dicom(retina, PatientID="@SUM(1)<b>"))
    done = run("grade", ".", "--report", "report", cwd=photos)
    assert [(row["file"], row["patient"]) for row in rows_of(done.stdout)][1] == ("./=1+<img src=x>", "'@SUM(1)<b>")
    page = (photos / "report/index.html").read_text()
    assert "=1+&lt;img src=x&gt;" in page
    assert "@SUM(1)&lt;b&gt;" in page
    assert run("grade", ".", "--report", "report", cwd=photos).stdout == done.stdout  # thumbnails are not input


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_a_name_that_is_not_utf_8(photos, tmp_path):
    shutil.copy(RETINA, photos / os.fsdecode(b"caf\xe9.jpg"))
    assert run("grade", photos, "--out", tmp_path / "out.csv", "--report", tmp_path / "report").returncode == 0
    assert [row["status"] for row in rows_of((tmp_path / "out.csv").read_text())] == ["graded"] * 2


def test_by_patient_with_an_id_table(photos, tmp_path):
    shutil.copy(RETINA, photos / "a.jpg")
    ImageOps.mirror(Image.open(RETINA)).save(photos / "b.jpg", quality=97)
    (tmp_path / "ids.csv").write_text("Photo;Patient ID;Eye\na;007;OS\nb.jpg;007;OD\n")
    rows = rows_of(run("grade", photos, "--by", "patient", "--ids", tmp_path / "ids.csv").stdout)
    assert [(row["patient"], row["action"]) for row in rows] == [("10", "retake"), ("007", "routine")]
    assert "right eye" in rows[0]["reason"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_results_file(photos, tmp_path, stop):
    for number in range(500):
        os.link(photos / "10_left.JPG", photos / f"{number}.jpg")
    arguments = command("grade", photos, "--out", tmp_path / "results.csv")
    with subprocess.Popen(arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        while process.poll() is None and not (tmp_path / "results.csv.resume.jsonl").exists():
            time.sleep(0.05)
        assert list(tmp_path.glob("*.partial"))
        process.send_signal(stop)
    assert process.returncode not in (0, 1)
    assert not (tmp_path / "results.csv").exists()
    assert stop == signal.SIGKILL or not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere: no such file"),
        (["empty"], "no photos in empty"),
        (["photos", "--out", "results.xlsx"], ".csv or .jsonl"),
        (["photos", "--out", "labels.csv"], "is not Retigrade's earlier output"),
        (["photos", "--model", "empty"], "empty is not a whole model folder"),
    ],
)
def test_wrong_use_is_one_clear_line(photos, tmp_path, arguments, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "labels.csv").write_text("image,grade\n10_left,0\n")
    done = run("grade", *arguments, cwd=tmp_path)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert message in done.stderr.splitlines()[-1]
    assert (tmp_path / "labels.csv").read_text() == "image,grade\n10_left,0\n"


def test_the_demo_needs_no_pytorch(tmp_path):
    done = without(["torch", "timm", "onnx"], "demo", "--report", tmp_path)
    assert "grade 0, No DR" in done.stdout
    assert "Not a cleared medical device" in (tmp_path / "index.html").read_text()


def test_a_missing_extra_prints_the_install_line(tmp_path):
    done = without(["torch"], "train", tmp_path, "--out", tmp_path / "model")
    assert done.returncode == 2
    assert done.stderr.strip().endswith("pip install '.[train]'")


def test_help_imports_no_numerical_library():
    done = without(["numpy", "cv2", "onnxruntime"], "grade", "--help")
    assert (done.returncode, done.stderr) == (0, "")


def test_onnx_runtime_is_told_not_to_report_before_it_starts():
    program = "import os, sys, retigrade; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split() == [
        "1",
        "False",
    ]


def test_a_closed_pipe_is_one_clear_line(photos):
    with subprocess.Popen(
        command("grade", photos), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        process.stdout.close()
        assert process.stderr.read().splitlines()[1:] == ["Error: standard output was closed before the last result"]
    assert process.returncode == 2


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_one_clear_line(photos):
    with open("/dev/full", "w") as full:
        done = subprocess.run(command("grade", photos), stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr.splitlines()[1:]) == (2, ["Error: No space left on device"])


def test_an_interrupted_run_continues_where_it_stopped(photos, tmp_path):
    for number in range(80):
        shutil.copy(RETINA, photos / f"0-{number:03}.jpg")
    arguments = ("grade", photos, "--out", tmp_path / "results.csv", "--report", tmp_path / "report")
    journal = tmp_path / "results.csv.resume.jsonl"
    with subprocess.Popen(command(*arguments)) as process:
        while process.poll() is None and not (journal.exists() and journal.read_text().count("\n") > 20):
            time.sleep(0.01)
        process.kill()
    noted = journal.read_text().count("\n")
    journal.write_text(journal.read_text()[:-9])
    shutil.copy(SKIMAGE_DATA / "rocket.jpg", photos / "0-000.jpg")
    assert f"Continuing: {noted - 2} photos" in run(*arguments).stderr
    assert not journal.exists()
    run("grade", photos, "--out", tmp_path / "whole.csv", "--report", tmp_path / "whole")
    assert (tmp_path / "results.csv").read_text() == (tmp_path / "whole.csv").read_text()
    resumed, whole = (
        (tmp_path / name / "index.html").read_text().partition("<main>")[2] for name in ("report", "whole")
    )
    assert resumed == whole
