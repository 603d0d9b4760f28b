"""The HTTP API with 8 clients beside the command line, and the time to open large worklists."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx2
from common import RETIGRADE, camera_jpegs, fill_folder, median_seconds, parser, report, run
from playwright.sync_api import sync_playwright
from retigrade.clinic.web.store import Store

from retigrade import Grader
from retigrade.reports.worklist import Worklist

CLIENTS = 8
PHOTOS = 400


@contextmanager
def serving(store: Path) -> Iterator[str]:
    command = [*RETIGRADE, "serve", "--port", "0", "--store", str(store)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
        finally:
            server.terminate()


def throughput(address: str, folder: Path) -> dict[str, float]:
    """Any error ends the benchmark."""
    with httpx2.Client(base_url=address, trust_env=False, timeout=60) as client, ThreadPoolExecutor(CLIENTS) as clients:

        def post(photo: Path) -> None:
            (row,) = (
                client.post("api/grade", files={"files": (photo.name, photo.read_bytes())}).raise_for_status().json()
            )
            assert row["status"] != "unreadable", row

        times = median_seconds(
            {
                "HTTP": lambda: list(clients.map(post, folder.iterdir())),
                "command line": partial(run, *RETIGRADE, "grade", folder),
            }
        )
    rates = {f"{name}: photos a second": PHOTOS / time for name, time in times.items()}
    return rates | {"HTTP over command line": times["command line"] / times["HTTP"]}


def fill_worklists(photos: list[Path], store_folder: Path, report_folder: Path) -> Path:
    """10,000 photos in a store, a third of them reviewed, and 5,000 in a report."""
    grader, store, worklist = Grader.load(), Store(store_folder), Worklist(report_folder)
    graded, contents = list(grader.grade_many(photos, explain=True)), [photo.read_bytes() for photo in photos]
    batch = store.add_batch("benchmark")["id"]
    results = [replace(graded[number % len(graded)], file=f"clinic/{number}.jpg") for number in range(10_000)]
    for number, result in enumerate(results):
        photo = store.add_photo(batch, contents[number % len(graded)], result)
        if number % 3 == 0:
            store.add_review(photo["id"], number % 5, "benchmark")
    for result in results[:5000]:
        worklist.add(result)
    worklist.finish(results[:5000], "photo", grader.model)
    return worklist.page


def opening_times(address: str, report_page: Path) -> dict[str, float]:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def show(url: str, first_item: str) -> None:
            page.goto(url)
            page.wait_for_selector(first_item)

        return median_seconds(
            {
                "review page, 10,000 photos: seconds": partial(show, address, "#list li"),
                "report, 5,000 photos: seconds": partial(show, report_page.as_uri(), ".card"),
            }
        )


def main() -> None:
    photos = camera_jpegs(parser(__doc__).parse_args().data)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        report_page = fill_worklists(photos, scratch / "store", scratch / "report")
        with serving(scratch / "store") as address:
            report(
                throughput(address, fill_folder(scratch / "photos", photos, PHOTOS))
                | opening_times(address, report_page)
            )


if __name__ == "__main__":
    main()
