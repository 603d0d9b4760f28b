import io
import sqlite3
import stat
import zipfile

import pytest
from fastapi.testclient import TestClient
from samples import RETINA

from retigrade import Result
from retigrade.clinic.web import uploads
from retigrade.clinic.web.app import create_app
from retigrade.clinic.web.server import Listener
from retigrade.clinic.web.store import DATABASE_FILE, Store
from retigrade.datasets.load import load_data
from retigrade.errors import RetigradeError

PHOTO = RETINA.read_bytes()


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def client(grader, store):
    return TestClient(create_app(grader, store), base_url="http://127.0.0.1:8000")


def files(*named):
    return [("files", file) for file in named]


def stored(store):
    return {path: path.read_bytes() for path in store.folder.rglob("*") if path.is_file()}


def add(client, *named):
    batch = client.post("/review/batches", json={"name": "Monday"}).json()["id"]
    return client.post(f"/review/batches/{batch}/photos", files=files(*named)).json()


def review(client, photo, grade):
    return client.post(f"/review/photos/{photo['id']}/reviews", json={"grade": grade, "reviewer": "=R1"})


def test_grades_each_file_and_stores_nothing(client, grader, store):
    before = stored(store)
    rows = client.post("/api/grade", files=files(*[("10_left é.jpg", PHOTO), ("bad.jpg", b"?")] * 6)).json()
    assert rows[0] == grader.grade(PHOTO, name="10_left é.jpg").as_row()
    assert [row["status"] for row in rows] == ["graded", "unreadable"] * 6
    assert stored(store) == before
    assert client.get("/api/health").json() == {"status": "ok", "model": grader.model.identity, "uploads_waiting": 0}
    assert set(client.get("/openapi.json").json()["paths"]) == {"/api/grade", "/api/health"}


@pytest.mark.parametrize(
    ("limit", "status"),
    [("MAX_FILE_BYTES", 413), ("MAX_FILES", 413), ("MAX_REQUESTS", 503), ("MAX_WAITING_BYTES", 503)],
)
def test_limits_are_refusals_and_leave_the_queue_free(client, monkeypatch, limit, status):
    with monkeypatch.context() as patch:
        patch.setattr(uploads, limit, 0)
        assert client.post("/api/grade", files=files(("a.jpg", PHOTO))).status_code == status
    assert client.get("/api/health").json()["uploads_waiting"] == 0


def test_malformed_uploads(client):
    multipart = {"Content-Type": "multipart/form-data; boundary=b"}
    cut_short = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\nabc'
    assert client.post("/api/grade", content=PHOTO).status_code == 415
    assert client.post("/api/grade", content=b"junk", headers=multipart).status_code == 400
    assert client.post("/api/grade", content=cut_short, headers=multipart).status_code == 400
    assert "'files'" in client.post("/api/grade", files={"photo": PHOTO}).json()["detail"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:9000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_sites_can_neither_read_nor_post(client, headers):
    assert client.get("/review/worklist", headers=headers).status_code == 403
    assert client.post("/api/grade", files=files(("a.jpg", PHOTO)), headers=headers).status_code == 403


def test_a_token_guards_everything(grader, store):
    client = TestClient(create_app(grader, store, "s" * 16, loopback_only=False), base_url="https://clinic.example")
    assert client.get("/").status_code == client.get("/api/health", auth=("me", "wrong")).status_code == 401
    assert client.get("/", auth=("me", "s" * 16)).status_code == 200
    assert client.get("/api/health", headers={"Authorization": "Bearer " + "s" * 16}).status_code == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "clinic.example"])
def test_other_addresses_need_tls_and_a_token(host):
    with pytest.raises(RetigradeError, match="--tls-cert"):
        Listener(host, 0).checked_token()


def test_a_name_never_becomes_a_path_and_files_are_private(client, store, tmp_path):
    photo, litter = add(client, ("../../../escaped.jpg", PHOTO), ("Thumbs.db", b"x"))
    assert (photo["file"], litter) == ("../../../escaped.jpg", None)
    assert not list(tmp_path.rglob("escaped*"))
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (store.folder, *store.folder.rglob("*"))} == {0}


def test_both_grades_are_kept_and_the_latest_is_exported(client, tmp_path):
    first, second, _ = add(client, ("7_left.jpg", PHOTO), ("blank.png", b"?"), ("unseen.jpg", PHOTO))
    assert [review(client, first, grade).json()["action"] for grade in (0, None, 3)] == ["routine", "retake", "refer"]
    assert review(client, first, 5).status_code == 422
    review(client, second, None)
    details = client.get(f"/review/photos/{first['id']}").json()
    assert (details["result"]["grade"], [done["grade"] for done in details["reviews"]]) == (0, [3, None, 0])
    zipfile.ZipFile(io.BytesIO(client.get("/review/export").content)).extractall(tmp_path / "export")
    photos = {photo.cells["uploadedas"]: photo for photo in load_data(tmp_path / "export/labels.csv").photos}
    assert {name: photo.grade for name, photo in photos.items()} == {"7_left.jpg": 3, "blank.png": None}
    exported = photos["7_left.jpg"]
    assert (exported.patient, exported.eye, exported.cells["reviewer"], exported.path.read_bytes()) == (
        "7",
        "left",
        "'=R1",
        PHOTO,
    )


def test_another_grade_does_not_clear_suspected_oedema(store):
    batch = store.add_batch("day")["id"]
    for name, oedema, action in (("a.jpg", True, "refer"), ("b.jpg", False, "routine")):
        result = Result(file=name, model="m", status="graded", grade=2, urgent=True, oedema=oedema)
        photo = store.add_photo(batch, name.encode(), result, {})
        reviewed = store.add_review(photo["id"], 1, "Grader 1")
        assert (photo["urgent"], reviewed["urgent"], reviewed["action"]) == (True, False, action)


def test_a_deleted_batch_is_gone_for_good(client, store):
    (kept,), (doomed,) = add(client, ("kept.jpg", PHOTO)), add(client, ("secret-name.jpg", PHOTO + b"secret-pixels"))
    review(client, doomed, 1)
    assert client.delete(f"/review/batches/{doomed['batch']}").status_code == 204
    assert not any(b"secret" in contents for contents in stored(store).values())
    assert client.post(f"/review/batches/{doomed['batch']}/photos", files=files(("late.jpg", PHOTO))).status_code == 404
    assert client.get(f"/review/photos/{kept['id']}/view").status_code == 200


def test_a_store_that_is_not_ours_to_open_is_left_alone(store, tmp_path):
    with pytest.raises(RetigradeError, match="holds other files"):
        Store(tmp_path)
    sqlite3.connect(store.folder / DATABASE_FILE).execute("PRAGMA user_version = 3").connection.close()
    with pytest.raises(RetigradeError, match="later Retigrade"):
        Store(store.folder)
