"""The review page on a small and a large store, a large report, and the HTTP API beside the command line."""

import itertools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx2
import numpy as np
from common import RETIGRADE, camera_jpegs, fill_folder, median_seconds, parser, report, run

from retigrade import Grader, Result
from retigrade.clinic.store import Answer, Store
from retigrade.reports.outlines import outlines_of
from retigrade.reports.pictures import as_jpeg
from retigrade.reports.worklist import open_worklist

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import clinic_rig as rig
from clinic.browsers import started

CLIENTS = 8
PHOTOS = 400
STORE_SIZES = (500, 50_000)
REPORT_SIZE = 5000
WAIT_FOR = """const [wanted, done] = arguments;
              (function look() { document.querySelector(wanted) ? done() : setTimeout(look); })();"""


@contextmanager
def serving(store: Path) -> Iterator[httpx2.Client]:
    """A client of `retigrade serve`."""
    command = [*RETIGRADE, "serve", "--port", "0", "--store", str(store)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            link = next(found for line in server.stderr if (found := re.search(r"(http://\S+)\?token=(\S+)", line)))
            headers = {"Authorization": f"Bearer {link[2]}"}
            with httpx2.Client(base_url=link[1], headers=headers, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.terminate()


def fill_store(folder: Path, count: int, grader: Grader, graded: list[Result]) -> Path:
    """Two photos a visit and two visits a patient, a third of them reviewed, with real findings and small pictures."""
    thresholds = grader.model.manifest.calibration.thresholds
    samples = [(one, as_jpeg(one.prepared.pixels[::4, ::4].copy()), outlines_of(one, thresholds)) for one in graded]
    with Store(folder) as store:
        store.database.all("PRAGMA synchronous = OFF")  # only while it is filled
        for number, (result, jpeg, outlines) in zip(range(count), itertools.cycle(samples)):
            name = f"{100_000 + number // 4}_{2025 + number // 2 % 2}0105_{('left', 'right')[number % 2]}.jpg"
            photo = store.accept(jpeg + b"%d" % number, name, f"Camera {number // 200}").photo
            unique = replace(result.prepared, pixels=np.array(number))  # else each would be a copy of another
            store.record_grade(photo, replace(result, prepared=unique), outlines)
            if number // 2 % 3 == 0:
                store.review(photo, Answer(reviewer="first", grade=result.grade, action=result.action))
    return folder


def page_jobs(client: httpx2.Client, size: int, show: Callable[[str, str], None]) -> dict[str, Callable[[], object]]:
    """Each review is the first by its reviewer, on another photo."""
    photos = itertools.cycle(range(1, size, size // 100))

    def review() -> None:
        answer = {"reviewer": "second", "grade": 2, "oedema": False}
        client.post(f"review/photos/{next(photos)}/reviews", json=answer).raise_for_status()

    def get(path: str) -> Callable[[], object]:
        return lambda: client.get(path).raise_for_status()

    link = f"{client.base_url}?token={client.headers['Authorization'].split()[1]}"
    return {
        "open the page to its first photo": partial(show, link, "#viewer[aria-busy=false] .field:not([hidden])"),
        "fetch the worklist": get("review/worklist?list=all"),
        "search": get("review/worklist?search=100042"),
        "save a review": review,
        "/api/visits.csv": get("api/visits.csv"),
    }


def throughput(client: httpx2.Client, folder: Path) -> dict[str, float]:
    """Any error ends the benchmark."""

    def post(photo: Path) -> None:
        (row,) = client.post("api/grade", files={"files": (photo.name, photo.read_bytes())}).raise_for_status().json()
        assert row["status"] != "unreadable", row

    with ThreadPoolExecutor(CLIENTS) as clients:
        times = median_seconds(
            {
                "HTTP": lambda: list(clients.map(post, folder.iterdir())),
                "command line": partial(run, *RETIGRADE, "grade", folder),
            }
        )
    rates = {f"{name}: photos a second": PHOTOS / time for name, time in times.items()}
    return rates | {"HTTP over command line": times["command line"] / times["HTTP"]}


def fill_report(folder: Path, grader: Grader, graded: list[Result]) -> str:
    """Return its address."""
    results = [replace(graded[number % len(graded)], file=f"clinic/{number}.jpg") for number in range(REPORT_SIZE)]
    with open_worklist(folder, grader.model, gate=True, resume=False) as worklist:
        for result in results:
            worklist.add(result)
        worklist.finish(results, "photo")
    return (folder / "index.html").as_uri()


def main() -> None:
    photos = camera_jpegs(parser(__doc__).parse_args().data)
    if not rig.has_own_network():
        os.execvp("unshare", rig.with_own_network(sys.executable, *sys.argv))
    grader = Grader.load()
    graded = list(grader.grade_many(photos, explain=True))
    with tempfile.TemporaryDirectory() as name, ExitStack() as running:
        scratch = Path(name)
        stores = {size: fill_store(scratch / str(size), size, grader, graded) for size in STORE_SIZES}
        clients = {size: running.enter_context(serving(store)) for size, store in stores.items()}
        figures = throughput(clients[STORE_SIZES[0]], fill_folder(scratch / "photos", photos, PHOTOS))
        browser = running.enter_context(started("chromium", scratch))

        def show(address: str, wanted: str) -> None:
            browser.get(address)
            browser.execute_async_script(WAIT_FOR, wanted)

        small, large = (page_jobs(client, size, show) for size, client in clients.items())
        for job in small:
            times = median_seconds(
                {size: jobs[job] for size, jobs in zip(STORE_SIZES, (small, large), strict=True)}, 21
            )
            figures |= {f"{job}, {size:,} photos: ms": 1000 * time for size, time in times.items()}
            browser.get("about:blank")  # an open page would answer each change
        opening = partial(show, fill_report(scratch / "report", grader, graded), ".card")
        report(figures | median_seconds({f"report, {REPORT_SIZE:,} photos: seconds": opening}))


if __name__ == "__main__":
    main()
