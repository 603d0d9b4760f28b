"""Photos into visits: taking them in, grouping, correcting, following changes and deleting."""

import random
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date

import numpy as np
import pytest
from clinic.store_samples import actions, add, add_pair, files_of, found, review, rows, visit_of
from pydicom import uid
from samples import RETINA, as_dicom, drawn_eye, encoded

from retigrade.clinic import limits
from retigrade.clinic.grading import BackgroundGrading
from retigrade.clinic.store import DATABASE_FILE, NotStoredError, RefusedError, Store, batches, database
from retigrade.clinic.store.history import history_of
from retigrade.datasets.names import compile_name_pattern
from retigrade.errors import RetigradeError
from retigrade.screening.visits import group_visits


def dicom(seed, patient="55", eye="L", day="20261103", **tags):
    tags = {"PatientID": patient, "ImageLaterality": eye, "StudyDate": day, "SOPInstanceUID": f"1.2.3.{seed}"} | tags
    return as_dicom(drawn_eye(seed), **tags)


def changes(store, since):
    return {change.visit: change.state for change in store.changes(since)}


def test_an_accepted_photo_is_graded_once_after_a_restart(grader, tmp_path):
    with Store(tmp_path) as store:
        photos = [store.accept(contents, "7_left.jpg", "Camera").photo for contents in (RETINA.read_bytes(), b"?")]
        assert (store.waiting(), rows(store)) == (2, [])
    with Store(tmp_path) as store, BackgroundGrading(store, grader):
        assert store.database.wait_for(lambda: not store.waiting(), 120)
        store.record_grade(photos[0], found(b"again", 4), {})
        assert [store.photo(photo).model.status for photo in photos] == ["graded", "unreadable"]
        assert store.photo(photos[0]).model.probabilities == grader.grade(RETINA).probabilities
        assert [(row["photos"], row["visit"]) for row in rows(store)] == [(2, date.today().isoformat())]


def test_a_photo_that_the_model_fails_on_holds_up_no_other(grader, store, monkeypatch):
    monkeypatch.setattr(grader, "grade", lambda *_, **__: 1 / 0)
    with BackgroundGrading(store, grader):
        photos = [store.accept(b"%d" % number, "a.jpg", "Camera").photo for number in range(5)]
        assert store.database.wait_for(lambda: not store.waiting(), 120)
    assert {store.photo(photo).model.fault for photo in photos} == {"the model failed on it: division by zero"}


def test_a_fresh_arrival_does_not_wait_behind_a_backlog(store):
    backlog = [store.accept(b"%d" % number, "a.jpg", "Folder").photo for number in range(3)]
    fresh = store.accept(b"fresh", "a.jpg", "Camera").photo
    order, batch = [], 0
    while waiting := store.next_waiting(batch, order):
        order, batch = [*order, waiting.id], waiting.batch
    assert order == [backlog[2], fresh, backlog[1], backlog[0]]


def test_the_limits_leave_nothing_behind_and_hold_for_each_source(store, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 8)
    monkeypatch.setattr(limits, "MAX_WAITING_BYTES", 10)
    first = store.accept(b"12345678", "a.jpg", "Folder")
    with pytest.raises(limits.TooLargeError):
        store.accept(b"123456789", "b.jpg", "Camera")
    with pytest.raises(limits.QueueFullError):
        store.accept(b"123", "c.jpg", "Folder")
    assert (store.waiting(), len(list(store.folder.glob("photos/*/*")))) == (1, 1)
    assert store.accept(b"1234", "d.jpg", "Camera").is_new
    store.record_grade(first.photo, found(b"a"), {})
    assert store.accept(b"123", "c.jpg", "Folder").is_new


def test_the_same_photo_twice_is_one_photo(store):
    with ThreadPoolExecutor(4) as senders:
        receipts = list(senders.map(lambda _: store.accept(dicom(1), "a.dcm", "Camera"), range(8)))
    assert ({receipt.photo for receipt in receipts}, sum(receipt.is_new for receipt in receipts)) == ({1}, 1)
    jpeg = encoded(drawn_eye(1), "JPEG", quality=98, subsampling=0)
    assert not store.accept(dicom(1, colours="YBR_FULL", compressed=jpeg, syntax=uid.JPEGBaseline8Bit), "b", "B").is_new
    assert store.accept(dicom(2, SOPInstanceUID="1.2.3.1"), "reused uid.dcm", "Camera").is_new
    assert store.accept(b"photo", "9_left.jpg", "Camera").is_new
    assert not any(store.upload(b"photo", name, "again").is_new for name in ("x/9_left - Copy.jpg", "IMG.jpg"))
    assert len(store.batches.newest_first()) == 1


def test_a_lost_file_comes_back_when_it_is_sent_again(store):
    path = store.photo(add(store, "9_left.jpg", contents=b"photo")).path
    path.unlink()
    assert not store.accept(b"photo", "9_left.jpg", "Camera").is_new
    assert path.read_bytes() == b"photo"


@pytest.mark.parametrize(("grade", "action"), [(0, "retake"), (3, "refer")])
def test_a_photo_under_two_patients_clears_neither_until_a_person_settles_it(store, grade, action):
    add(store, "1_right.jpg"), add(store, "2_right.jpg")
    first = add(store, "1_left.jpg", grade, b"same")
    alone = visit_of(store, first).visit.decision.action
    second = add(store, "2_left.jpg", grade, b"same")
    review(store, first, grade)
    assert actions(store) == [("1", action), ("2", action)]
    assert store.lists.sizes()["unplaced"] == 2
    assert all("filed under another patient too" in row["reason"] for row in rows(store))
    store.correct(second, "Grader 1", set_aside=True)
    assert actions(store) == [("1", alone), ("2", "retake")]
    assert [store.lists.sizes()[name] for name in ("unplaced", "aside", "all")] == [0, 1, 2]
    store.correct(second, "Grader 1")
    assert store.photo(first).in_conflict


def test_one_dicom_instance_under_two_patients_is_a_conflict(store):
    photos = [add(store, "a.dcm", contents=dicom(1, patient)) for patient in ("55", "56")]
    assert [store.photo(photo).in_conflict for photo in photos] == [True, True]


def test_ids_in_names_hold_within_an_upload_and_dicom_ids_everywhere(store):
    add(store, "10_left.jpg", batch="north"), add(store, "10_right.jpg", batch="south")
    add(store, "a.dcm", contents=dicom(1), batch="north")
    latest = add(store, "b.dcm", contents=dicom(2, "055", "R"))
    add(store, "c.dcm", 3, dicom(3, day="20190101"))
    add(store, "d.dcm", 3, dicom(4, IssuerOfPatientID="A", PatientID="56"))
    add(store, "e.dcm", 0, dicom(5, IssuerOfPatientID="B", PatientID="56"))
    assert actions(store) == [
        *[("055", "routine"), ("10", "retake"), ("10", "retake")],
        *[("55", "refer"), ("56", "refer"), ("56", "retake")],
    ]
    assert len({row["source"] for row in rows(store) if row["patient"] == "10"}) == 2
    earlier = store.lists.of_same_patient(store.photo(latest).visit)
    assert [row["visit"] for row in earlier] == ["2026-11-03", "2019-01-01"]


def test_a_name_pattern_and_a_dicom_document(tmp_path):
    with Store(tmp_path, compile_name_pattern(r"(?P<eye>[LR])-(?P<patient>\w+)")) as store:
        add(store, "L-ab.jpg"), add(store, "R-ab.jpg")
        assert store.accept(dicom(1, SOPClassUID=uid.EncapsulatedPDFStorage), "L-ab.dcm", "Camera") is None
        labelled = store.accept(dicom(1), "R-ab.dcm", "Camera", read_name=False)
        store.record_grade(labelled.photo, found(b""), {})
        assert actions(store) == [("55", "retake"), ("ab", "routine")]


def test_a_retake_settles_a_blurred_photo(store):
    blurred = add(store, "4_left.jpg", None, replaceable=True)
    add(store, "4_right.jpg")
    visit = store.photo(blurred).visit
    with pytest.raises(RefusedError, match="of patient 5, not 4"):
        store.upload(b"other", "5_left.jpg", "one file", visit)
    retake = store.upload(b"retake", "4_left.jpg", "one file", visit)
    assert (actions(store), store.visit(visit).waiting) == ([("4", "retake")], 1)
    store.record_grade(retake.photo, found(b"retake"), {})
    assert (actions(store), store.visit(visit).waiting) == ([("4", "routine")], 0)


def test_an_unplaced_photo_blocks_whom_it_points_to_until_it_is_assigned(store):
    (left, _), (other, _) = add_pair(store, 10), add_pair(store, 11)
    stray = add(store, "10 extra.jpg", 3)
    assert actions(store) == [("", "refer"), ("10", "refer"), ("11", "routine")]
    assert [photo.id for photo in visit_of(store, left).strays] == [stray]
    before, waiting = store.revision(), store.photo(stray).visit
    joined = store.correct(stray, "Grader 1", join=store.photo(other).visit, eye="left")
    assert actions(store) == [("10", "routine"), ("11", "refer")]
    assert changes(store, before) == {waiting: "emptied", store.photo(left).visit: "open", joined: "open"}


def test_a_correction_tells_both_visits_and_stays_in_both_histories(store):
    left, right = add_pair(store, 10, left=3)
    review(store, left, 3)
    first, before = store.photo(left).visit, store.revision()
    second = store.correct(left, "Grader 2", patient="20")
    assert changes(store, before) == {first: "open", second: "open"}
    assert (actions(store), store.visit(second).checked_by) == ([("10", "retake"), ("20", "refer")], ("Grader 1",))
    for visit in (first, second):
        event = history_of(store.database, store.visit(visit))[0]
        assert (event["reviewer"], event["before"]["patient"], event["after"]["patient"]) == ("Grader 2", "10", "20")
    store.correct(right, "Grader 2", join=second)
    assert changes(store, before) == {first: "emptied", second: "open"}
    with pytest.raises(NotStoredError):
        store.visit(first)
    assert not store.accept(store.photo(left).path.read_bytes(), "10_left.jpg", "Camera").is_new


def test_confirming_an_id_joins_the_whole_visit_to_the_record(store):
    earlier = add(store, "a.dcm", contents=dicom(1))
    left, _ = add_pair(store, 55, batch=store.batches.add("upload"))
    visit = store.photo(left).visit
    assert store.correct(left, "Grader 1", eye="left") == visit
    assert len(store.lists.of_same_patient(visit)) == 1
    confirmed = store.correct(left, "Grader 1", confirms_id=True)
    assert [row["id"] for row in store.lists.of_same_patient(confirmed)] == [visit, store.photo(earlier).visit]


def test_a_visit_keeps_its_id_and_changes_only_when_it_differs(store):
    first = add(store, "a.dcm", contents=dicom(1))
    visit = store.photo(first).visit
    add(store, "b.dcm", contents=dicom(2, eye="R", PatientName="Müller^Zoë"))
    before = store.revision()
    next_year = add(store, "c.dcm", contents=dicom(3, day="20271103"))
    assert (store.photo(first).visit, changes(store, before)) == (visit, {store.photo(next_year).visit: "open"})
    for text, expected in (("zoe MUL", [visit]), ("0055", [visit + 1, visit]), ("ller", []), ("%", [])):
        assert [row["id"] for row in store.lists.search(text, 10)] == expected


@pytest.mark.parametrize("seed", range(4))
def test_whatever_happens_the_visits_are_those_of_grouping_everything_afresh(store, seed):
    chance, photos = random.Random(seed), []
    names = ["{}_left.jpg", "{}_right.jpg", "{} extra.jpg", "a/{}_left.jpg", "{}_20260101_R.jpg", "IMG.jpg"]
    for step in range(45):
        patient, grade, kind = str(chance.randint(1, 3)), chance.choice([0, 0, 0, 2, None]), chance.random()
        if kind < 0.5 or not photos:
            photos.append(add(store, chance.choice(names).format(patient), grade, b"%d" % chance.randrange(60)))
        elif kind < 0.7:
            tags = {"PatientName": chance.choice(["", "A", "B"]), "day": chance.choice(["20260101", ""])}
            photos.append(add(store, chance.choice(names).format(1), grade, dicom(step, patient, **tags)))
        elif kind < 0.85:
            review(store, chance.choice(photos), grade, action=chance.choice(["refer", "retake"]))
        else:
            change = chance.choice([{"patient": patient}, {"eye": "right"}, {"set_aside": True}])
            store.correct(chance.choice(photos), "Grader 1", **change)
    counting = [photo for photo in map(store.photo, set(photos)) if not photo.set_aside]
    afresh = group_visits(photo.final for photo in counting)
    expected = [(sorted(photo.file for photo in visit.photos), visit.decision.action) for visit in afresh]
    assert sorted((sorted(row["files"].split("; ")), row["action"]) for row in rows(store)) == sorted(expected)
    assert all(len(store.lists.top(name, 100)) == size for name, size in store.lists.sizes().items())


def test_the_work_of_a_day_does_not_grow_with_the_store(store):
    """Counted in SQLite's steps. Names that are UIDs, or hold a camera's number, share much."""

    def steps_with(patients):
        for patient in patients:
            for eye in "LR":
                photo = add(store, f"1.2.826.3680043.{patient}.dcm", contents=dicom(0, f"P{patient}", eye, **unique()))
            add(store, f"{patient}_left_CR20000.jpg")
        steps = []
        store.database._connection.set_progress_handler(lambda: steps.append(1), 1)
        add_pair(store, patient)
        review(store, photo, 2)
        visit = visit_of(store, photo)
        history_of(store.database, visit), store.lists.of_same_patient(visit.id), store.lists.search("P1", 1)
        store.lists.top("all", 3), store.lists.top("all", 3, newest_first=True), store.lists.sizes()
        store.changes(store.revision() - 2), store.waiting(), store.next_waiting()
        store.database._connection.set_progress_handler(None, 1)
        return len(steps)

    def unique():
        return {"SOPInstanceUID": uid.generate_uid(entropy_srcs=[str(store.revision())])}

    assert steps_with(range(1, 5)) * 1.05 > steps_with(range(5, 30))


def test_a_deleted_batch_is_gone_for_good_even_if_a_kill_cuts_in(tmp_path, monkeypatch):
    with Store(tmp_path) as store:
        kept = add(store, "8_left.jpg", contents=b"same")
        add(store, "8_right.jpg")
        batch = store.batches.add("secret-folder")
        add(store, "secret1_left.jpg", contents=b"same", batch=batch)
        moved = add(store, "secret2_left.jpg", contents=b"secret-pixels", batch=batch)
        review(store, moved, 1, "secret-reviewer")
        deleted = store.correct(moved, "secret-reviewer", patient="secret3")
        store.upload(b"secret-waiting", "secret4_left.jpg", batch)
        assert store.batches.contents(batch) == {"photos": 3, "reviews": 1}
        before = store.revision()
        with monkeypatch.context() as patch:
            patch.setattr(batches, "regroup", lambda *_, **__: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                store.batches.delete(batch)
        with pytest.raises(NotStoredError):
            store.upload(b"secret-late", "late.jpg", batch)
    with Store(tmp_path) as store:
        assert not any(b"secret" in contents for contents in files_of(store).values())
        assert (actions(store), store.waiting(), store.photo(kept).in_conflict) == ([("8", "routine")], 0, False)
        assert changes(store, before)[deleted] == "deleted"


def test_a_name_never_becomes_a_path_and_files_are_private(store, tmp_path):
    photos = [add(store, name) for name in ("../../../escaped.jpg", "/escaped \udcff.jpg")]
    assert [store.photo(photo).file for photo in photos] == ["../../../escaped.jpg", "/escaped \\udcff.jpg"]
    assert not list(tmp_path.rglob("escaped*"))
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (store.folder, *store.folder.rglob("*"))} == {0}


def test_a_store_that_is_not_ours_to_open_is_left_alone(store, tmp_path, monkeypatch):
    with pytest.raises(RetigradeError, match="holds other files"):
        Store(tmp_path)
    with pytest.raises(RetigradeError, match="another run"):
        Store(store.folder)
    for name, message in (("later", "later Retigrade"), ("damaged", "cannot be opened")):
        (tmp_path / name).mkdir()
        with closing(sqlite3.connect(file := tmp_path / name / DATABASE_FILE)) as later:
            later.execute("PRAGMA user_version = 99")
        if name == "damaged":
            file.write_bytes(np.random.default_rng(0).bytes(5000))
        before = file.read_bytes()
        with pytest.raises(RetigradeError, match=message):
            Store(tmp_path / name)
        assert file.read_bytes() == before
    monkeypatch.setattr(database.sqlite3, "sqlite_version_info", (3, 22, 0))
    with pytest.raises(RetigradeError, match=r"needs SQLite 3\.24"):
        Store(tmp_path / "new")
