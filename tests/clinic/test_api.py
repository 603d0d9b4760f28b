"""The HTTP API, what the page calls, and who may call either."""

import csv
import io
import json
import mimetypes
import zipfile

import numpy as np
import pypdf
import pytest
from clinic.store_samples import PRECAUTION, add, add_pair, files_of, review
from fastapi.testclient import TestClient
from PIL import Image
from pydicom.uid import JPEGBaseline8Bit
from samples import RETINA, as_dicom, drawn_eye, encoded

from retigrade.clinic import limits
from retigrade.clinic.web import uploads
from retigrade.clinic.web.app import create_app
from retigrade.clinic.web.server import Listener, read_token
from retigrade.datasets.load import load_data
from retigrade.errors import RetigradeError

PHOTO = RETINA.read_bytes()
TOKEN = "s;e c" * 4
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def client(grader, store):
    return TestClient(create_app(grader, store, TOKEN), base_url="http://127.0.0.1:8000", headers=BEARER)


def files(*named):
    return [("files", file) for file in named]


def test_grades_each_file_and_stores_nothing(client, grader, store):
    before = files_of(store)
    rows = client.post("/api/grade", files=files(*[("10_left é.jpg", PHOTO), ("bad.jpg", b"?")] * 6)).json()
    assert rows[0] == grader.grade(PHOTO, name="10_left é.jpg").as_row()
    assert [row["status"] for row in rows] == ["graded", "unreadable"] * 6
    assert files_of(store) == before
    assert client.get("/api/health").json() == {"status": "ok", "model": grader.model.identity, "uploads_waiting": 0}
    paths = {"/api/grade", "/api/health", "/api/visits", "/api/visits.csv"}
    assert set(client.get("/openapi.json").json()["paths"]) == paths


@pytest.mark.parametrize("path", ["/api/grade", "/review/uploads?name=a"])
@pytest.mark.parametrize(
    ("module", "limit", "status"),
    [
        (limits, "MAX_FILE_BYTES", 413),
        (uploads, "MAX_FILES", 413),
        (uploads, "MAX_REQUESTS", 503),
        (limits, "MAX_WAITING_BYTES", 503),
    ],
)
def test_limits_are_refusals_and_leave_the_queue_free(client, monkeypatch, path, module, limit, status):
    with monkeypatch.context() as patch:
        patch.setattr(module, limit, 0)
        answer = client.post(path, files=files(("a.jpg", PHOTO)))
    assert (answer.status_code, "Retry-After" in answer.headers) == (status, status == 503)
    assert client.get("/api/health").json()["uploads_waiting"] == 0


def test_malformed_uploads(client):
    def post(body, boundary="b"):
        headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
        return client.post("/api/grade", content=body, headers=headers)

    cut_short = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\nabc'
    assert client.post("/api/grade", content=PHOTO).status_code == 415
    assert [post(*sent).status_code for sent in ([b"junk"], [cut_short], [cut_short, ""])] == [400] * 3
    long = post(b"--" + b"b" * 400, "b" * 400)
    assert (long.status_code, "boundary" in long.json()["detail"].lower()) == (400, True)
    assert "'files'" in client.post("/api/grade", files={"photo": PHOTO}).json()["detail"]
    assert client.get("/api/health").json()["uploads_waiting"] == 0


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


def test_the_token_guards_everything_even_on_loopback(client):
    del client.headers["Authorization"]
    for path in ("/", "/?token=wrong", "/api/health", "/api/visits.csv", "/review/photos/1/picture", "/static/main.js"):
        assert client.get(path).status_code == client.get(path, auth=("me", "wrong")).status_code == 401
    for near in (TOKEN[:-1], f"{TOKEN}x", ""):
        assert client.get("/api/health", auth=("me", near)).status_code == 401
    assert client.get("/api/health", params={"token": TOKEN}).status_code == 401  # scripts' addresses end up in logs
    assert client.get("/api/health", auth=("me", TOKEN)).status_code == 200
    assert client.get("/api/health").status_code == 401
    assert "HttpOnly" in client.get("/", params={"token": TOKEN}).headers["Set-Cookie"]
    assert client.get("/api/health").status_code == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "clinic.example"])
def test_other_addresses_need_tls_and_a_token(host):
    with pytest.raises(RetigradeError, match="--tls-cert"):
        Listener(host, 0).check()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_as_editors_and_powershell_save_it(tmp_path, encoding):
    (file := tmp_path / "token.txt").write_bytes(f"{TOKEN}\r\n".encode(encoding))
    assert read_token(file) == TOKEN
    file.write_bytes("short".encode(encoding))
    with pytest.raises(RetigradeError, match="at least 16"):
        read_token(file)


def test_scripts_run_where_the_system_calls_them_text(client, monkeypatch):
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    assert client.get("/static/main.js").headers["Content-Type"].startswith("text/javascript")


def test_a_row_for_every_visit_with_its_final_action(client, store, monkeypatch):
    assert (client.get("/api/visits").json(), len(client.get("/api/visits.csv").text.splitlines())) == ([], 1)
    monkeypatch.setattr("retigrade.clinic.store.lists._AT_A_TIME", 2)
    north, south = store.batches.add("north"), store.batches.add("south")
    for photo in add_pair(store, 10, 1, 1, batch=north, **PRECAUTION):
        review(store, photo, 1, "=R1", action="refer")
    for photo in add_pair(store, 10, 1, 1, batch=south):
        review(store, photo, 1, "Zoë")
    add_pair(store, 11, left=3)
    add(store, "IMG.jpg", 2)
    store.accept(b"not graded yet", "11_left_2.jpg", "Camera")
    rows = client.get("/api/visits").json()
    assert [row["photos_waiting"] for row in rows] == [0, 0, 1, 0]
    assert [(row["patient"], row["action"], row["urgent"], row["decided_by"], row["left_grade"]) for row in rows] == [
        ("10", "refer", False, "=R1", 1),
        ("10", "routine", False, "Zoë", 1),
        ("11", "refer", True, "model", 3),
        (None, "refer", False, "model", None),
    ]
    table = list(csv.DictReader(io.StringIO(client.get("/api/visits.csv").text)))
    assert [list(row) for row in table] == [list(row) for row in rows]
    assert [(row["decided_by"], row["source"]) for row in table[:2]] == [("'=R1", "Batch 1"), ("Zoë", "Batch 2")]


def test_a_masked_reviewer_is_sent_no_answer_until_they_have_given_theirs(client, store):
    def seen(reviewer="Masked"):
        paths = ("worklist?also=1&", "worklist?search=1&", "visits/1?")
        return json.dumps([client.get(f"/review/{path}reviewer={reviewer}&masked=true").json() for path in paths])

    def answer(photo, grade=0):
        sent = {"reviewer": "masked", "grade": grade, "masked": True}
        return client.post(f"/review/photos/{photo}/reviews", json=sent).json()

    left, right = add_pair(store, 1, left=4, oedema=True)
    add_pair(store, 2)
    review(store, left, 3, "Other")
    secrets = ("Other", '"grade": 3', '"grade": 4', '"action": "refer"', "suspected", 'disputed": t', "outlines")
    assert answer(left)["masked"]
    assert not any(secret in seen() for secret in secrets)
    assert [row["patient"] for row in client.get("/review/worklist?masked=true").json()["rows"]] == ["2", "1"]
    assert client.get("/review/worklist?masked=true&list=refer").status_code == 409
    assert answer(right)["masked"]
    assert all(secret in seen() for secret in secrets)
    assert not any(secret in seen("Third") for secret in secrets)
    assert not answer(right, 1)["masked"]


def test_the_viewer_gets_every_pixel(client, store):
    pixels = drawn_eye(0, 2, 2400)[:300]
    for contents in (encoded(pixels, "TIFF"), as_dicom(pixels)):
        sent = client.get(f"/review/photos/{add(store, 'a', contents=contents)}/picture").content
        assert np.array_equal(Image.open(io.BytesIO(sent)), pixels)
    jpeg = encoded(pixels, "JPEG")
    for contents in (jpeg, as_dicom(pixels, "YBR_FULL_422", jpeg, JPEGBaseline8Bit)):
        assert client.get(f"/review/photos/{add(store, 'a', contents=contents)}/picture").content.startswith(jpeg)
    assert "not a JPEG" in client.get(f"/review/photos/{add(store, 'a')}/picture").json()["detail"]


def test_the_letter_says_who_checked(client, store):
    for photo in add_pair(store, 417):
        review(store, photo, 2, "Grader 9")
    (page,) = pypdf.PdfReader(io.BytesIO(client.get("/review/visits/1/letter").content)).pages
    assert all(words in page.extract_text() for words in ("417", "Grader 9"))
    assert client.get(f"/review/visits/{store.photo(add(store, 'IMG.jpg')).visit}/letter").status_code == 409


def test_an_upload_passes_over_litter_continues_its_batch_and_stops_when_that_is_deleted(client):
    def upload(*named, **target):
        return client.post("/review/uploads", params={"name": "Monday"} | target, files=files(*named))

    assert upload(("a/Thumbs.db", b"x")).json() == [None]
    (first,) = upload(("a/1_left.jpg", b"1")).json()
    assert upload(("a/1_left.jpg", b"1")).json() == [first | {"is_new": False}]
    assert [batch["photos"] for batch in client.get("/review/batches").json()] == [1]
    client.delete(f"/review/batches/{first['batch']}").raise_for_status()
    assert upload(("a/1_right.jpg", b"2"), batch=first["batch"]).status_code == 404


def test_the_export_trains_on_the_reviews_that_stand_and_names_what_is_missing(client, store, tmp_path):
    first, poor = add(store, "7_left.jpg", contents=PHOTO), add(store, "poor.png")
    lost, _ = add_pair(store, 8)
    for photo, grade in ((first, 0), (first, 3), (poor, None), (lost, 1)):
        review(store, photo, grade, "=R1", oedema=grade == 3)
    store.photo(lost).path.unlink()
    assert client.get("/review/export/contents").json() == {"photos": 2, "missing": ["8_left.jpg"]}
    zipfile.ZipFile(io.BytesIO(client.get("/review/export").content)).extractall(tmp_path / "export")
    photos = {photo.cells["uploadedas"]: photo for photo in load_data(tmp_path / "export/labels.csv").photos}
    assert {name: photo.grade for name, photo in photos.items()} == {"7_left.jpg": 3, "poor.png": None}
    exported = photos["7_left.jpg"]
    assert (exported.patient, exported.eye, exported.cells["reviewer"]) == ("7", "left", "'=R1")
    assert (exported.path.read_bytes(), exported.findings["oedema"]) == (PHOTO, True)
