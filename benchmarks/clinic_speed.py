"""Photos a second from storescu to graded, beside `retigrade grade`; or the kill test."""

import io
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from common import RETIGRADE, camera_jpegs, parser, report, run, seconds
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import clinic_rig as rig


def camera_day(data: Path, count: int, folder: Path) -> list[Path]:
    """12-megapixel photos, two for each patient. There are only 25, so each round of them is turned further."""
    originals, files = camera_jpegs(data), []
    for number in range(count):
        turns, at = divmod(number, len(originals))
        Image.open(originals[at]).rotate(8 * turns).save(jpeg := io.BytesIO(), "JPEG", quality=90)
        files.append(rig.saved(rig.camera_photo(jpeg.getvalue(), f"P{number // 2}", "RL"[number % 2]), folder))
    return files


def rates(files: list[Path], scratch: Path) -> dict[str, float]:
    """Neither rate includes starting up."""

    def grading(*photos: Path) -> float:
        return seconds(lambda: run(*RETIGRADE, "grade", *photos, "--out", Path(tempfile.mkdtemp(dir=scratch), "a.csv")))

    # They take turns, so that a slow spell of the machine falls on both alike.
    rounds = [
        ((len(files) - 1) / (grading(*files) - grading(files[0])), serving_rate(files, scratch / f"store-{turn}"))
        for turn in range(3)
    ]
    alone, served = map(statistics.median, zip(*rounds, strict=True))
    with rig.storescp(scratch / "archive"):
        reporting = serving_rate(files, scratch / "reporting", rig.SEND_TO, "--send-after=0.2")
    return {
        "grade, photos a second": alone,
        "received and graded, photos a second": served,
        "received and graded, share of grade's rate": served / alone,
        "with every report delivered too, share of grade's rate": reporting / alone,
    }


def serving_rate(files: list[Path], store: Path, *options: str) -> float:
    """Until nothing waits to be graded, written or sent."""

    def is_done() -> bool:
        pulse = rig.api(store, "/review/pulse")
        outbox = pulse["outbox"] or {}
        return not (pulse["waiting"] or outbox.get("unwritten") or outbox.get("waiting"))

    with rig.serving(store, *options):
        is_done()  # the port opens before the page is ready
        started = time.perf_counter()
        assert list(rig.storescu(files)) == files
        rig.eventually(is_done, 600, pause=0.15)
        return len(files) / (time.perf_counter() - started)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--kill", action="store_true", help="kill the server, then the archive, amid 500 photos")
    chosen = arguments.parse_args()
    if not rig.has_own_network():
        os.execvp("unshare", rig.with_own_network(sys.executable, *sys.argv))
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        small = rig.deepdrid_day(chosen.data, 500, scratch / "small" / "photos")
        if chosen.kill:
            report(rig.survive_kills(small, scratch))
            return
        large = camera_day(chosen.data, 150, scratch / "large" / "photos")
        days = {"512 pixels": rates(small, scratch / "small"), "12 MP": rates(large, scratch / "large")}
        report({f"{size}: {name}": rate for size, day in days.items() for name, rate in day.items()})


if __name__ == "__main__":
    main()
