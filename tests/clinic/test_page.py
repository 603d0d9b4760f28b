"""The review page in a real browser, against the real command."""

import re
import shutil
import subprocess
import zipfile
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright
from samples import RETINA, SKIMAGE_DATA, command, run

from retigrade.datasets.load import load_data

AWKWARD_NAME = "<img src=x onerror=alert(1)>.png"


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


@contextmanager
def serving(store):
    with subprocess.Popen(command("serve", "--port", 0, "--store", store), stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
        finally:
            server.kill()


def drop(page, path):
    browser = page.context.new_cdp_session(page)
    dragged = {"x": 700, "y": 300, "data": {"items": [], "files": [str(path)], "dragOperationsMask": 1}}
    for step in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", dragged | {"type": step})


def press_when_showing(page, file, key):
    expect(page.locator("#panel[aria-busy=false] #file")).to_have_text(file)
    page.keyboard.press(key)


def test_upload_override_kill_restart_export_delete(page, tmp_path):
    folder = tmp_path / "clinic"
    folder.mkdir()
    shutil.copy(RETINA, folder / "10_left.jpg")
    shutil.copy(SKIMAGE_DATA / "chelsea.png", folder / AWKWARD_NAME)
    (folder / "Thumbs.db").write_bytes(b"x")
    addresses, errors = [], []
    page.on("request", lambda request: addresses.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    rows = page.locator("#list li")

    with serving(tmp_path / "store") as address:
        page.goto(address)
        drop(page, folder)
        expect(page.locator("#status")).to_have_text("Added 2 of 3; not photos: 1")
        expect(rows).to_contain_text([AWKWARD_NAME, "10_left.jpg"])
        press_when_showing(page, f"clinic/{AWKWARD_NAME}", "Enter")
        expect(page.locator("#reviewer")).to_be_focused()
        page.keyboard.type("Grader 4\n")
        page.keyboard.press("Enter")
        press_when_showing(page, "clinic/10_left.jpg", "h")
        expect(page.locator("#heat")).to_be_visible()
        page.keyboard.press("+")
        assert page.locator("#field").bounding_box()["height"] > page.locator("#stage").bounding_box()["height"]
        page.keyboard.press("3")
        expect(page.locator("#status")).to_have_text("Saved clinic/10_left.jpg: 3 · Severe NPDR")

    with serving(tmp_path / "store") as address:
        page.goto(address)
        expect(page.locator("#filters button")).to_have_text(["All 2", "Referrals 1", "Retakes 1", "Not reviewed 0"])
        expect(page.locator("#model-grade")).to_have_text("0 · No DR")
        expect(page.locator("#reviews")).to_contain_text("3 · Severe NPDR Urgent Refer by Grader 4")
        page.click("[data-filter=retake]")
        expect(rows).to_have_count(1)
        with page.expect_download() as download:
            page.click("#export")
        zipfile.ZipFile(download.value.path()).extractall(tmp_path / "export")
        page.select_option("#batch", index=1)
        page.once("dialog", lambda dialog: dialog.accept())
        page.click("#delete")
        expect(page.locator("#empty")).to_be_visible()
        page.set_input_files("#photo-picker", RETINA)
        expect(page.locator("#status")).to_have_text("Added 1 of 1")

    assert {photo.patient: photo.grade for photo in load_data(tmp_path / "export/labels.csv").photos} == {
        "10": 3,
        None: None,
    }
    assert errors == []
    assert all(address.startswith(("http://127.0.0.1:", "data:")) for address in addresses)


def test_each_kind_of_outline_has_its_own_toggle(page, severe_photos, tmp_path):
    def check_toggles():
        page.uncheck("#show-haemorrhages")
        expect(page.locator(":not(label) > svg .haemorrhages")).to_be_hidden()
        expect(page.locator(":not(label) > svg .hard_exudates")).to_be_visible()
        page.check("#show-haemorrhages")
        expect(page.locator(":not(label) > svg .haemorrhages")).to_be_visible()

    assert run("grade", severe_photos[0], "--report", tmp_path / "report").returncode == 0
    page.goto((tmp_path / "report/index.html").as_uri())
    check_toggles()
    with serving(tmp_path / "store") as address:
        page.goto(address)
        page.set_input_files("#photo-picker", [RETINA, severe_photos[0]])
        expect(page.locator("#list li")).to_contain_text(["Urgent", "Routine"])
        page.locator("#list li").first.click()
        expect(page.locator("#panel[aria-busy=false] #file")).to_have_text(severe_photos[0].name)
        check_toggles()
        page.keyboard.press("o")
        expect(page.locator("#field svg")).to_be_hidden()
