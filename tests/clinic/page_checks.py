"""A grader's day at the page. test_page.py runs these."""

import csv
import io
import itertools
import re
import subprocess
import threading
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest
import uvicorn
from clinic.browsers import PROGRAMS, Window, started
from clinic.store_samples import PRECAUTION, actions, add, found, review
from clinic_rig import eventually
from PIL import Image
from samples import command, drawn_eye, encoded, save_eyes
from selenium.webdriver import ActionChains, Keys

from retigrade.clinic.web.app import create_app
from retigrade.files import OUTPUT_MARKER

TOKEN = "t" * 16
AWKWARD = "<img src=x onerror=alert(1)>"
# Selenium can choose or drop a folder in Chromium alone. The layout is checked in one browser, to save time.
only_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)
# After the first few, uploads wait for `letThrough()`.
HOLD_UPLOADS = """
    const [real, free, gate] = [fetch, arguments[0], new Promise((open) => (window.letThrough = open))];
    let count = (window.sent = 0);
    window.fetch = async (address, request) => {
      if (address.includes("uploads") && (window.sent = ++count) > free) await gate;
      return real(address, request);
    };
"""
_seeds, _ports = itertools.count(), itertools.count(8000)


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(request, downloads):
    with started(request.param, downloads) as driver:
        yield driver


@pytest.fixture
def open_window(browser):
    first = browser.current_window_handle
    yield lambda *place: Window(browser, *place)
    for handle in set(browser.window_handles) - {first}:
        browser.switch_to.window(handle)
        browser.close()
    browser.switch_to.window(first)


@pytest.fixture
def outbox():
    return {"archive": "PACS@host:104", "waiting": 0, "oldest": None, "error": None, "held": 0, "reports": []}


@pytest.fixture
def server(grader, store, outbox):
    app = create_app(grader, store, TOKEN, outbox=lambda: outbox)
    running = uvicorn.Server(uvicorn.Config(app, port=next(_ports), log_level="warning"))
    (thread := threading.Thread(target=running.run)).start()
    eventually(lambda: running.started)
    running.link = f"http://127.0.0.1:{running.config.port}/?token={TOKEN}"
    yield running
    running.should_exit = True
    thread.join()


def shoot(store, name, grade=0, **findings):
    return add(store, name, grade, encoded(drawn_eye(next(_seeds))), **findings)


def reviews(store, photo):
    return [(review.reviewer, review.grade, review.oedema, review.action) for review in store.photo(photo).reviews]


def downloaded(folder, pattern):
    file = eventually(lambda: next((path for path in folder.glob(pattern) if path.stat().st_size), None))
    eventually(lambda: not [*folder.glob("*.part"), *folder.glob("*.crdownload")])
    return file.read_bytes()


@pytest.mark.parametrize("browser", PROGRAMS, indirect=True)
def test_two_graders_in_two_windows(open_window, server, store, outbox, downloads):
    right, left = shoot(store, "10_right.png", **PRECAUTION), shoot(store, "10_left.png")
    next_right, _ = shoot(store, "11_right.png"), shoot(store, "11_left.png")
    dana, omar = open_window(server.link), open_window(server.link)
    omar.click("#masked")
    omar.signs("Omar")
    dana.sees("#list .name", "10", "11")
    assert "token" not in dana.driver.current_url

    # The name is typed, then a grade is clicked. It would clear a referral, so the action is asked for.
    dana.click("#reviewer")
    dana.press("Dana")
    dana.shows("10_right")
    dana.click('[data-key="1"]')
    dana.sees("#question", "referred as a precaution")
    assert reviews(store, right) == []
    dana.press("h", "n")
    dana.shows("10_left")
    # The second Enter is pressed the moment that the next photo is drawn.
    dana.run(
        """const enter = new KeyboardEvent("keydown", { key: "Enter", bubbles: true });
           const [file, choices] = ["file", "choices"].map((id) => document.getElementById(id));
           new MutationObserver((_, watch) => {
             if (!file.textContent.startsWith("11_right") || choices.disabled) return;
             watch.disconnect();
             document.body.dispatchEvent(enter);
           }).observe(choices, { attributes: true });"""
    )
    dana.press(Keys.ENTER)
    dana.sees("#status", "did not count for this one")
    assert [reviews(store, photo) for photo in (right, left, next_right)] == [
        [("Dana", 1, False, "routine")],
        [("Dana", 0, None, "routine")],
        [],
    ]

    omar.sees("[data-list=once] b", "1")
    omar.click("[data-list=once]")
    omar.shows("10_right")
    assert not re.search(r"Dana|precaution|Model:|1 · Mild", omar.texts("main")[0])
    omar.press("m", "2")
    omar.grades("10_left", "0")
    omar.sees("#history", "Dana")
    omar.press(Keys.ARROW_LEFT)
    assert (reviews(store, right)[1], actions(store)[0]) == (("Omar", 2, True, "refer"), ("10", "refer"))

    dana.sees("[data-list=disputed] b", "1")
    dana.click("[data-list=disputed]")
    dana.grades("10_right", Keys.ENTER)
    dana.sees("#question", "Confirm the model's all the same?")
    dana.sees("#opinions .headline", "Omar, masked: 2 · Moderate NPDR, oedema", "Dana: 1")
    dana.press(Keys.ESCAPE, "m", "2")
    omar.sees("#opinions .headline", "Dana, arbitrating: 2 · Moderate NPDR")
    assert [review.grade for review in store.photo(right).reviews] == [1, 2, 2]

    outbox.update(
        waiting=1, error="refused", reports=[{"patient": AWKWARD, "visit": "v", "attempts": 3, "error": None}]
    )
    dana.sees("#open-outbox", "1 report to send")
    for dialog, words in (("outbox", [AWKWARD]), ("agreement", ["DanaOmar2", "DanaThe model", "OmarThe model"])):
        dana.click(f"#open-{dialog}")
        dana.sees(f"#{dialog}-rows tr", *words)
        dana.press(Keys.ESCAPE)
    dana.click("#export-visits")
    table = csv.DictReader(io.StringIO(downloaded(downloads, "retigrade-visits.csv").decode("utf-8-sig")))
    assert [(row["patient"], row["action"], row["decided_by"]) for row in table] == [
        ("10", "refer", "Dana; Omar"),
        ("11", "routine", "model"),
    ]
    dana.press("l")  # only now: Chromium lets one download through after each key or click, and asks about a second
    assert downloaded(downloads, "letter 10 *.pdf").startswith(b"%PDF")


@pytest.mark.parametrize("browser", PROGRAMS, indirect=True)
def test_arrivals_search_earlier_visits_and_assigning(open_window, server, store, tmp_path):
    shoot(store, "20_20250101_left.png"), shoot(store, "20_right.png", 2), shoot(store, "20_left.png")
    stray = shoot(store, f"{AWKWARD}.png")
    window = open_window(server.link)
    window.signs("Dana")
    window.shows("20_right")
    shoot(store, "30_left.png", 4), shoot(store, "40_left.png", None)
    window.sees("#list .name", "30", "20", "20", AWKWARD, "40")
    window.sees("#latest .to-retake", "40")
    window.grades("20_right", "e")
    window.shows("20_20250101_left")
    window.press("/", "4", Keys.ENTER)
    window.shows("40_left")
    window.driver.refresh()
    window.shows("40_left")
    window.sees("#list .name", "40")
    window.sees(".pane[aria-current=true] .finding", "Ungradable")

    window.click("[data-list=unplaced]")
    window.grades(AWKWARD, "c")
    window.press("40")
    window.sees("#candidates label", "40")
    window.click("#candidates input")
    window.click("[name=eye][value=right]")
    window.press(Keys.ENTER)
    window.sees("#patient", "Patient 40")
    assert (store.photo(stray).acquisition.patient, store.photo(stray).acquisition.eye) == ("40", "right")

    save_eyes(tmp_path, ["retake_left.png"])
    window.run("document.getElementById('retake-picker').click = () => {}")  # Selenium fills it in instead
    window.click("#add-retake")
    window.find("#retake-picker").send_keys(str(tmp_path / "retake_left.png"))
    window.sees("#about", "1 more photo being graded")
    window.click("[data-list=disputed]")
    window.sees("#empty h2", "No graders disagree")


@only_chromium
def test_an_arrival_between_press_and_release_swallows_no_click(open_window, server, store):
    shoot(store, "20_20250101_left.png"), shoot(store, "20_left.png", 2)
    window = open_window(server.link)
    window.shows("20_left")
    ActionChains(window.driver).click_and_hold(window.find("#visits button:last-child")).perform()
    shoot(store, "20_right.png", 2)
    window.sees(".pane .finding", "2", "2")
    ActionChains(window.driver).release().perform()
    window.shows("20_20250101_left")


@only_chromium
def test_what_fails_is_in_sight_in_a_narrow_window(open_window, server, store):
    def is_in_sight(selector):
        box = window.run("return document.querySelector(arguments[0]).getBoundingClientRect()", selector)
        return 0 <= box["top"] < box["bottom"] <= window.run("return innerHeight") + 1

    photo, lost = shoot(store, "1_right.png"), shoot(store, "1_left.png")
    review(store, lost, 0)
    store.photo(lost).path.unlink()
    window = open_window(server.link, (500, 600))
    window.signs("Dana")
    window.grades("1_right", Keys.ARROW_RIGHT)
    window.sees(".pane[aria-current=true] .stage", "Its file is missing")
    window.press("0")
    window.sees("#status", "Not saved: there is no picture")
    window.click("#open-batches")
    window.click("#export-all")
    window.sees("#problems li", "missing from the store: 1_left.png")

    window.press(Keys.ARROW_LEFT)
    window.shows("1_right")
    window.run("document.getElementById('choices').scrollIntoView()")
    with store.database.lock:
        ActionChains(window.driver).double_click(window.find('[data-key="2"]')).perform()
        window.sees("#status", "Saving 1, right eye")
        assert is_in_sight("#status")
    window.sees("#file", "1_left")
    server.should_exit = True
    window.sees("#outage", "does not answer")
    window.press(Keys.ARROW_LEFT)
    window.grades("1_right", "3")
    window.click("#export-visits")
    window.sees("#problems li", "missing", "was not saved: the server does not answer", "Could not export the visits")
    assert (is_in_sight("#problems"), len(reviews(store, photo)), len(reviews(store, lost))) == (True, 1, 1)


@only_chromium
def test_the_viewer_has_every_pixel_and_red_free_does_not_clip(open_window, server, store):
    def on_screen():
        picture = Image.open(io.BytesIO(window.find(".pane[aria-current=true] .stage").screenshot_as_png))
        return np.asarray(picture.convert("RGB"))[picture.height // 2, :, 1].astype(int)

    stripes = np.full((2000, 3000, 3), 255, np.uint8)
    stripes[:, ::2, 1], stripes[:, 1::2, 1] = 200, 240
    photo = store.accept(encoded(stripes), "1_left.png", "Camera").photo
    store.record_grade(photo, found(b""), {"haemorrhages": "M9 9 30 9 30 30z", "hard_exudates": "M50 9 70 9 70 30z"})
    window = open_window(server.link)
    window.grades("1_left", "r", *"+" * 12)
    window.sees(".pane[aria-current=true] output", "600%")
    line = on_screen()
    assert line.max() < 250
    assert np.ptp(line) > 25
    window.click("#show-haemorrhages")
    assert [
        len(window.texts(f".pane[aria-current=true] path.{kind}")) for kind in ("haemorrhages", "hard_exudates")
    ] == [0, 1]
    window.press("o")
    window.sees(".pane svg")


@contextmanager
def serving(store, port):
    with subprocess.Popen(command("serve", "--port", port, "--store", store), stderr=subprocess.PIPE, text=True) as run:
        try:
            yield next(link[0] for line in run.stderr if (link := re.search(r"http://\S+", line)))
        finally:
            run.kill()


@only_chromium
def test_folders_survive_a_kill_of_the_real_server_and_go_one_at_a_time(open_window, tmp_path, downloads):
    def drop(*folders):
        dragged = {"x": 700, "y": 300, "data": {"items": [], "files": list(map(str, folders)), "dragOperationsMask": 1}}
        for step in ("dragEnter", "dragOver", "drop"):
            window.driver.execute_cdp_cmd("Input.dispatchDragEvent", dragged | {"type": step})

    def batch_button(row, title):
        window.click(
            f"#batch-rows tr:nth-child({row}) button:nth-child({['Show', 'Export', 'Delete'].index(title) + 1})"
        )

    north, south, store, port = tmp_path / "north", tmp_path / "south", tmp_path / "store", next(_ports)
    save_eyes(north, [f"{number}_left.png" for number in range(1, 9)] + ["report/thumbnails/1.jpg"])
    save_eyes(south, ["1_left.png"], first_seed=20)
    for litter in ("Thumbs.db", f"report/thumbnails/{OUTPUT_MARKER}"):
        (north / litter).touch()
    with serving(store, port) as link:
        window = open_window(link)
        window.sees("#empty h2", "Drop photos")
        window.run(HOLD_UPLOADS, 3)
        drop(north, south)
        eventually(lambda: window.run("return sent") > 5)
    window.run("letThrough()")
    window.sees("#outage", "does not answer")
    with serving(store, port):
        window.sees("#status", "Added 9 of 12; not photos: 3")
        window.find("#folder-picker").send_keys(str(north))
        window.sees("#status", "Added 0 of 11; already here: 8; not photos: 3")
        window.sees("[data-list=all] b", "9")
        window.sees("#problems li")

        window.signs("Dana")
        window.click("#open-batches")
        window.sees("#batch-rows tr", "south", "north")
        batch_button(1, "Show")
        window.sees("#list .name", "1")
        window.grades("1_left", "2")
        window.sees("#status", "Saved")
        window.click("#open-batches")
        batch_button(1, "Export")
        export = zipfile.ZipFile(io.BytesIO(downloaded(downloads, "retigrade-reviews.zip")))
        assert export.read(export.namelist()[0]) == (south / "1_left.png").read_bytes()

        # The batch is deleted while more is being added to it.
        save_eyes(south, [f"{number}_right.png" for number in range(1, 9)], first_seed=30)
        window.run(HOLD_UPLOADS, 1)
        window.run("window.confirm = (question) => (window.asked = question)")
        drop(south)
        eventually(lambda: window.run("return sent") > 1)
        window.click("#open-batches")
        batch_button(1, "Delete")
        window.sees("#batch-rows tr", "north")
        assert window.run("return asked").startswith('Delete "south", with its 1 photo and 1 review?')
        window.press(Keys.ESCAPE)
        window.run("letThrough()")
        window.sees("#problems li", "Adding south stopped")
        window.sees("[data-list=all] b", "8")
    assert len(list(store.glob("photos/*/*"))) == 8
