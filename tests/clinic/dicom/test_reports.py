import io
import shutil
import socket
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from clinic_rig import eventually, faults_in, listed_in, tool
from pydicom import Dataset, dcmread
from pydicom.sr.codedict import codes
from pynetdicom import AE, evt
from samples import drawn_eye, encoded

from retigrade.clinic.dicom import succession
from retigrade.clinic.dicom.courier import Courier
from retigrade.clinic.dicom.outbox import Outbox
from retigrade.clinic.dicom.peers import Archive, Certificates
from retigrade.clinic.dicom.report import REPORT_CLASS
from retigrade.clinic.store import Answer, Store
from retigrade.datasets.names import compile_name_pattern
from retigrade.screening.result import Result

QUIET = 1000
OWN, OTHER = "CurrentRequestedProcedureEvidenceSequence", "PertinentOtherEvidenceSequence"
REPLACES = "PredecessorDocumentsSequence"


class Clinic:
    """A store whose grades are given, and an outbox whose every report is checked by DCMTK and dicom3tools."""

    def __init__(self, store):
        self.store, self.outbox = store, Outbox(store, QUIET)

    def take(self, photo, grade=0, name="photo.dcm", source="camera", **findings):
        if isinstance(photo, Dataset):
            photo.save_as(file := io.BytesIO(), enforce_file_format=True)
            photo = file.getvalue()
        taken = self.store.accept(photo, name, source).photo
        if grade != "waits":
            status = "ungradable" if grade is None else "graded"
            self.store.record_grade(taken, Result(file=None, model="m", status=status, grade=grade, **findings), {})
        return taken

    def write(self, seconds=10 * QUIET):
        while self.outbox.write_due(time.time() + seconds):
            pass

    def reports(self, seconds=10 * QUIET):
        self.write(seconds)
        reports = []
        while waiting := self.outbox.next_to_send():
            if tool("dciodvfy") and tool("dsrdump"):
                (path := self.store.folder.parent / "report.dcm").write_bytes(waiting.file)
                assert not faults_in(path)
            reports.append(dcmread(io.BytesIO(waiting.file)))
            self.outbox.delivered(waiting)
        return reports


@pytest.fixture
def clinic(store):
    return Clinic(store)


def items(parent, name):
    return [item for item in parent.ContentSequence if item.ConceptNameCodeSequence[0].CodeValue == name]


def coded(parent, name):
    return next(item.ConceptCodeSequence[0].CodeValue for item in items(parent, name) if item.ValueType == "CODE")


def action(report):
    return coded(report, "121075")


def eyes(report):
    """By the side's SNOMED code: the finding, oedema and photos."""
    return {
        coded(items(eye, "363698007")[0], "272741003"): (
            coded(eye, "121071"),
            coded(eye, "312912001"),
            [image.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for image in items(eye, "121324")],
        )
        for eye in items(report, "59776-5")
    }


def words(report):
    return " ".join(element.value for element in report.iterall() if element.keyword == "TextValue")


def test_the_models_result_goes_unverified_in_the_photos_study_once_the_visit_is_quiet(clinic, shoot):
    who = {"PatientName": "Yamada^Tarou=山田^太郎", "IssuerOfPatientID": "H1"}
    who["SpecificCharacterSet"] = ["", "ISO 2022 IR 87"]
    left, right = shoot(eye="L", **who), shoot(eye="R", **who)
    clinic.take(left, 3, oedema=True)
    clinic.take(right, 0, oedema=False)
    assert not clinic.reports(QUIET / 2)
    (report,) = clinic.reports(QUIET * 2)
    for keyword in ("PatientID", "IssuerOfPatientID", "PatientName", "StudyInstanceUID", "AccessionNumber"):
        assert str(report.get(keyword)) == str(left.get(keyword))
    assert (report.VerificationFlag, report.PreliminaryFlag, action(report)) == (
        "UNVERIFIED",
        "PRELIMINARY",
        "REFER-URGENT",
    )
    assert eyes(report) == {
        codes.SCT.Left.value: ("312905005", codes.SCT.Present.value, [left.SOPInstanceUID]),
        codes.SCT.Right.value: ("LA18643-9", codes.SCT.Absent.value, [right.SOPInstanceUID]),
    }
    assert set(listed_in(report, OWN)) == {left.SOPInstanceUID, right.SOPInstanceUID}
    for said in ("research software", "has not been checked by a person", "were not ruled out"):
        assert said in words(report)
    assert not clinic.reports()


def test_a_late_photo_and_a_review_each_replace_the_report_before(clinic, shoot):
    left = clinic.take(shoot(eye="L"))
    assert not clinic.reports(QUIET * 2)  # the other eye is probably being taken
    (first,) = clinic.reports()
    right = clinic.take(shoot(eye="R"), 1)
    (second,) = clinic.reports()
    clinic.store.review(left, Answer(reviewer="Grader A", grade=2))
    clinic.store.review(right, Answer(reviewer="Грейдер^\\=" + "Б" * 40, grade=1))
    (third,) = clinic.reports(5)
    assert [action(report) for report in (first, second, third)] == ["RETAKE", "ROUTINE", "REFER"]
    assert [listed_in(report, REPLACES) for report in (first, second, third)] == [
        [],
        [first.SOPInstanceUID],
        [second.SOPInstanceUID],
    ]
    assert (third.VerificationFlag, len(third.VerifyingObserverSequence)) == ("VERIFIED", 2)
    assert "A person has checked this result: Grader A" in words(third)
    clinic.store.review(left, Answer(reviewer="Grader C", grade=0, action="routine"))
    (disputed,) = clinic.reports()
    assert (disputed.VerificationFlag, action(disputed)) == ("UNVERIFIED", "REFER")


def test_nothing_goes_while_a_photo_of_the_patient_waits_to_be_graded(clinic, shoot):
    clinic.take(shoot(eye="L"))
    clinic.take(shoot(eye="R"), "waits")
    assert not clinic.reports()


def test_a_photo_that_moves_sends_a_report_to_each_patient(clinic, shoot):
    wrong, own = shoot("A", "L"), shoot("B", "R")
    moved, target = clinic.take(wrong, 2), clinic.take(own)
    before = {report.PatientID: report for report in clinic.reports()}
    clinic.store.correct(moved, "Grader A", join=clinic.store.photo(target).visit)
    after = {report.PatientID: report for report in clinic.reports()}
    assert {patient: action(report) for patient, report in after.items()} == {"A": "WITHDRAWN", "B": "REFER"}
    for patient, photo in (("A", wrong), ("B", own)):
        assert listed_in(after[patient], REPLACES) == [before[patient].SOPInstanceUID]
        assert (after[patient].StudyInstanceUID, after[patient].PatientName) == (
            photo.StudyInstanceUID,
            photo.PatientName,
        )
    assert (listed_in(after["B"], OWN), listed_in(after["B"], OTHER)) == ([own.SOPInstanceUID], [wrong.SOPInstanceUID])
    assert not listed_in(after["A"], OWN)


def test_a_photo_that_moves_to_a_new_patient_takes_nothing_of_the_old_one(clinic, shoot):
    wrong = shoot("A", "L")
    moved = clinic.take(wrong, 2)
    clinic.store.correct(moved, "Grader A", patient="C")
    (report,) = clinic.reports()
    assert (report.PatientID, report.PatientName, report.PatientBirthDate, report.AccessionNumber) == ("C", "", "", "")
    assert report.StudyInstanceUID != wrong.StudyInstanceUID
    clinic.store.review(moved, Answer(reviewer="Grader A", grade=2))
    assert [later.StudyInstanceUID for later in clinic.reports()] == [report.StudyInstanceUID]


def test_an_id_guessed_from_a_name_is_held_but_one_from_the_users_pattern_goes(tmp_path):
    for pattern, sent in ((None, []), (r"(?P<patient>\d+)_(?P<eye>left|right)", ["10"])):
        with Store(tmp_path / str(len(sent)), compile_name_pattern(pattern)) as store:
            clinic = Clinic(store)
            photo = clinic.take(encoded(drawn_eye(0), "JPEG"), name="10_left.jpg")
            clinic.take(encoded(drawn_eye(1), "JPEG"), name="unplaced.jpg")
            assert [report.PatientID for report in clinic.reports()] == sent
            assert clinic.outbox.status()["held_patients"] == ([] if sent else ["10"])
            store.correct(photo, "Grader A", confirms_id=True)
            assert [report.PatientID for report in clinic.reports()] == ([] if sent else ["10"])
            assert not clinic.outbox.status()["held"]


def test_a_corrected_date_withdraws_nothing(clinic, shoot):
    photo = clinic.take(shoot(), 2)
    (first,) = clinic.reports()
    clinic.store.correct(photo, "Grader A", visit="2026-01-06", eye="right")
    (second,) = clinic.reports()
    assert (action(second), listed_in(second, REPLACES)) == ("REFER", [first.SOPInstanceUID])


def test_setting_the_only_photo_aside_withdraws_the_result(clinic, shoot):
    photo = clinic.take(shoot(), 2)
    clinic.reports()
    clinic.store.correct(photo, "Grader A", set_aside=True)
    assert [action(report) for report in clinic.reports()] == ["WITHDRAWN"]


@pytest.mark.filterwarnings("ignore:Invalid value", "ignore:The value length")
def test_a_careless_header_still_gives_a_valid_report(clinic, shoot):
    careless = {"PatientBirthDate": "1960-01-02", "PatientSex": "male", "StudyTime": "25:61", "StudyID": "x" * 30}
    photo = shoot(eye="", **careless)
    del photo.AccessionNumber, photo.PatientName, photo.SeriesInstanceUID
    clinic.take(photo, 2)
    (report,) = clinic.reports()
    assert (report.PatientBirthDate, report.StudyInstanceUID, action(report)) == (
        "19600102",
        photo.StudyInstanceUID,
        "REFER",
    )
    assert "Unknown eye: Moderate" in words(report)


def test_deleting_photos_changes_no_record_and_leaves_no_name(clinic, shoot):
    photos = [clinic.take(shoot("Secret", eye), grade, source=eye) for eye, grade in (("L", 3), ("R", 0))]
    assert len(clinic.reports()) == 1
    for photo in photos:
        clinic.store.batches.delete(clinic.store.photo(photo).batch)
        assert not clinic.reports()
    assert b"Secret" not in (clinic.store.folder / "outbox.sqlite").read_bytes()


def test_a_report_that_cannot_be_written_is_shown_and_holds_up_no_other(clinic, shoot, monkeypatch):
    def write_report(statement, replaces, write=succession.write_report):
        if statement.subject["PatientID"] == "A":
            raise ValueError("odd")
        return write(statement, replaces)

    for patient in "AB":
        clinic.take(shoot(patient))
    with monkeypatch.context() as patched:
        patched.setattr(succession, "write_report", write_report)
        assert [report.PatientID for report in clinic.reports()] == ["B"]
    assert "odd" in clinic.outbox.status()["error"]
    assert [report.PatientID for report in clinic.reports(11 * QUIET)] == ["A"]


@contextmanager
def archive(answer, tls=None):
    entity = AE("ARCHIVE")
    entity.require_called_aet = True
    entity.add_supported_context(REPORT_CLASS)
    handlers = [(evt.EVT_C_STORE, lambda event: answer(event.dataset))]
    server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers, ssl_context=tls)
    try:
        yield server.server_address[1]
    finally:
        entity.shutdown()


def test_a_refused_report_waits_with_its_successor_through_a_restart_while_others_pass(clinic, shoot):
    for patient, eye in ("AL", "AR", "BL"):
        clinic.take(shoot(patient, eye))
        clinic.write()
    offered = []

    def answer(report):
        offered.append((report.PatientID, report.InstanceNumber, report.SOPInstanceUID))
        return 0xA700 if report.PatientID == "A" and is_full else 0

    with archive(answer) as port:
        misnamed = Courier(clinic.outbox, Archive("OTHER", "127.0.0.1", port))
        misnamed.deliver()
        assert (misnamed.status()["waiting"], "AE title" in misnamed.status()["error"]) == (3, True)
        is_full = True
        Courier(clinic.outbox, Archive("ARCHIVE", "127.0.0.1", port)).deliver()
        clinic.outbox.close()
        courier = Courier(Outbox(clinic.store, QUIET), Archive("ARCHIVE", "127.0.0.1", port))
        assert (courier.status()["waiting"], "A700" in courier.status()["error"]) == (2, True)
        is_full = False
        eventually(lambda: courier.deliver() or not courier.status()["waiting"])
    assert [one[:2] for one in dict.fromkeys(offered)] == [("A", 1), ("B", 1), ("A", 2)]
    assert courier.status()["error"] is None


def test_over_tls_only_a_trusted_archive_gets_a_report(clinic, shoot, certificates):
    clinic.take(shoot())
    clinic.write()
    received = []
    theirs = Certificates(*certificates["theirs"], senders_ca=certificates["ours"][0]).for_receiving()
    with archive(lambda report: received.append(report) or 0, theirs) as port:
        for trusted, count in (("stranger", 0), ("theirs", 1)):
            tls = Certificates(*certificates["ours"], archive_ca=certificates[trusted][0]).for_sending()
            Courier(clinic.outbox, Archive("ARCHIVE", "127.0.0.1", port, tls)).deliver()
            assert len(received) == count


def test_closing_does_not_wait_for_a_silent_archive(clinic, shoot, monkeypatch):
    monkeypatch.setattr("retigrade.clinic.dicom.courier._SECONDS_TO_ANSWER", 600)
    clinic.take(shoot())
    clinic.write()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        courier = Courier(clinic.outbox, Archive("ARCHIVE", *silent.getsockname()))
        (sending := threading.Thread(target=courier.deliver, daemon=True)).start()
        with silent.accept()[0]:
            courier.close()
            eventually(lambda: not sending.is_alive())
    assert courier.status()["waiting"] == 1


def test_a_stored_outbox_of_version_1_keeps_what_waits_and_what_was_sent(tmp_path, shoot):
    """The archive has A's report, and B's waits. The sample never changes."""
    with Store(shutil.copytree(Path(__file__).parents[1] / "stored/outbox-1", tmp_path / "store")) as store:
        clinic = Clinic(store)
        assert [(report.PatientID, action(report)) for report in clinic.reports()] == [("B", "REFER-URGENT")]
        clinic.take(shoot("A", "R"))
        (report,) = clinic.reports()
        (earlier,) = report[REPLACES][0].ReferencedSeriesSequence[0].ReferencedSOPSequence
        assert earlier.ReferencedSOPInstanceUID == "2.25.106405638912811034303602371684792446877"
