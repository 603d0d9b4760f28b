import csv
import os
import shutil
import stat

import cv2
import numpy as np
import pydicom
import pytest
from PIL import ExifTags, Image
from samples import as_dicom, encoded, run


@pytest.fixture(scope="module")
def eyes(retina):
    return {"left": encoded(retina, "JPEG", quality=95), "right": encoded(retina[:, ::-1], "JPEG", quality=95)}


@pytest.fixture
def put(tmp_path):
    def put(name, contents):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(contents)

    return put


def by_patient(folder, *arguments):
    done = run("grade", *arguments, "--by", "patient", cwd=folder)
    return done, list(csv.DictReader(done.stdout.splitlines()))


def test_a_messy_day(tmp_path, put, eyes, retina):
    for patient in range(1, 6):
        put(f"day/{patient}_left.jpg", eyes["left"])
        put(f"day/{patient}_right.jpg", eyes["left" if patient == 2 else "right"])
    put("day/1_left (2).png", encoded(cv2.GaussianBlur(retina, (0, 0), 12)))
    put("day/3_extra.jpg", eyes["left"])
    put("day/IMG_0004.jpg", b"")
    put("day/4_consent.pdf", b"%PDF-1.4")
    report = pydicom.dcmread(pydicom.filebase.DicomBytesIO(as_dicom(retina[:8, :8], PatientID="4")))
    report.SOPClassUID = pydicom.uid.EncapsulatedPDFStorage
    report.save_as(tmp_path / "day/4_report.dcm")
    for eye, year in (("left", 2019), ("right", 2026)):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{year}:03:01 10:15:00"
        put(f"day/5_{eye}.jpg", encoded(retina if eye == "left" else retina[:, ::-1], "JPEG", quality=95, exif=exif))
    for eye, pixels in (("OS", retina), ("OD", retina[:, ::-1])):
        put(f"day/{eye}/55_{eye}.dcm", as_dicom(np.ascontiguousarray(pixels), PatientID="55"))
    done, rows = by_patient(tmp_path, "day", "--report", "report", "--letters", "letters")
    assert "15 photos: 6 patients (from file names and DICOM), 12 eyes, 2 unplaced photos" in done.stderr
    assert [(row["patient"], row["visit"], row["action"]) for row in rows] == [
        ("1", "", "routine"),
        ("2", "", "retake"),
        ("", "", "retake"),
        ("3", "", "retake"),
        ("4", "", "routine"),
        ("5", "2019-03-01", "retake"),
        ("5", "2026-03-01", "retake"),
        ("", "", "retake"),
        ("55", "", "routine"),
    ]
    assert "the same photo" in rows[1]["reason"]
    assert "3_extra.jpg may be this patient's" in rows[3]["reason"]
    assert (rows[5]["status"], rows[5]["left_grade"], rows[5]["right_status"]) == ("incomplete", "0", "missing")
    assert "Right eye: <b>No photo</b>" in (tmp_path / "report/index.html").read_text()
    assert len(list((tmp_path / "letters").glob("*.pdf"))) == 7


def test_the_spelling_of_paths_changes_nothing(tmp_path, put, eyes):
    for eye, contents in eyes.items():
        put(f"day/7_{eye}.jpg", contents)
    (tmp_path / "link").symlink_to("day")
    done, rows = by_patient(tmp_path, tmp_path / "day/7_right.jpg", "./day/../day/7_left.jpg", "link", "day/")
    assert [(row["patient"], row["action"]) for row in rows] == [("7", "routine")]
    assert "2 photos: 1 patient" in done.stderr


def test_a_listed_photo_that_is_absent_clears_nobody(tmp_path, put, eyes):
    for name, eye in zip("abcd", ("left", "right") * 2, strict=True):
        put(f"{name}.jpg", eyes[eye])
    put("ids.csv", b"photo,patient,eye,source\na.jpg,1,L,north\nb.jpg,1,R,north\ngone.jpg,1,R,north\n,2,,north\n"
        b"c.jpg,1,L,south\nd.jpg,1,R,south\n")  # fmt: skip
    done, rows = by_patient(tmp_path, ".", "--ids", "ids.csv")
    assert [(row["patient"], row["action"]) for row in rows] == [("1", "retake"), ("1", "routine"), ("2", "retake")]
    assert (done.returncode, "gone.jpg is listed, but was not found" in rows[0]["reason"]) == (1, True)


def test_names_that_give_no_patient_need_a_pattern(tmp_path, put, eyes):
    put("L-5.jpg", eyes["left"])
    put("R-5.jpg", eyes["right"])
    done, _ = by_patient(tmp_path, ".")
    assert (done.returncode, done.stdout, "--ids" in done.stderr) == (2, "", True)
    _, rows = by_patient(tmp_path, ".", "--name-pattern", r"(?P<eye>[LR])-(?P<patient>\d+)")
    assert [(row["patient"], row["action"]) for row in rows] == [("5", "routine")]


def test_outputs_are_private_and_replace_only_their_own(tmp_path, put, eyes, grader):
    put("day/7_left.jpg", eyes["left"])
    arguments = ("grade", "day", "--out", "r.csv", "--report", "report", "--no-gate")
    assert run(*arguments, cwd=tmp_path).returncode == 0
    assert "quality gate was off" in (tmp_path / "report/index.html").read_text()
    written = [tmp_path / "r.csv", tmp_path / "report", *(tmp_path / "report").rglob("*")]
    assert not any(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in written)
    edited = (tmp_path / "r.csv").read_bytes().replace(b"routine", b"refer")
    shutil.copytree(grader.model.folder, tmp_path / "model")
    for name, contents, out in (
        ("r.csv", edited, "r.csv"),
        ("t.csv", b"Photo,Final grade\n7_left,2\n", "t.csv"),
        ("u.csv.resume.jsonl", b'{"mine": 1}\n', "u.csv"),
        ("model/notes.txt", b"mine", "model/r.csv"),
    ):
        put(name, contents)
        assert run("grade", "day", "--out", out, cwd=tmp_path).returncode == 2
        assert (tmp_path / name).read_bytes() == contents


def test_a_second_run_into_one_report_is_refused(tmp_path, put, eyes, grader):
    from retigrade.reports.worklist import open_worklist

    put("7_left.jpg", eyes["left"])
    with open_worklist(tmp_path / "report", grader.model, gate=True, resume=False):
        done = run("grade", "7_left.jpg", "--report", "report", cwd=tmp_path)
    assert (done.returncode, "another run" in done.stderr) == (2, True)


def test_folders_nested_too_deep_are_refused(tmp_path):
    os.makedirs(tmp_path.joinpath(*"a" * 150))
    done = run("grade", tmp_path)
    assert (done.returncode, "more than 100 deep" in done.stderr) == (2, True)
