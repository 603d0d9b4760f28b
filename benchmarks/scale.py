"""Time and peak memory of grade, check and evaluate on many distinct photos."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import cv2
from common import RETIGRADE, parser, report

from retigrade.parallel import ordered_map


def write_photos(originals: list[Path], folder: Path, count: int) -> Path:
    """Mirrored and turned APTOS photos, which do not count as copies of each other."""
    folder.mkdir()

    def write(number: int) -> str:
        variant, original = divmod(number, len(originals))
        photo = cv2.imread(str(originals[original]))[:, :: -1 if variant % 2 else 1]
        # Quarter turns come first: other angles skew the field, and the gate refuses many of those.
        angle, side = 90 * (variant // 2) + 12 * (variant // 8), len(photo)
        turned = cv2.warpAffine(photo, cv2.getRotationMatrix2D((side / 2, side / 2), angle, 1), (side, side))
        name = f"{number // 2}_{('left', 'right')[number % 2]}"
        cv2.imwrite(str(folder / f"{name}.jpg"), turned)
        return f"{name},{original % 5}\n"

    (folder / "labels.csv").write_text("image,grade\n" + "".join(ordered_map(write, range(count))))
    return folder / "labels.csv"


def measure(name: str, *arguments: object) -> dict[str, float]:
    started = time.perf_counter()
    process = subprocess.Popen([*RETIGRADE, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{name} failed"
    return {f"{name}: seconds": time.perf_counter() - started, f"{name}: MB": usage.ru_maxrss / 1000}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--counts", type=int, nargs="+", default=[2000, 20_000])
    arguments.add_argument("--commands", nargs="+", default=["grade", "by-patient", "check", "evaluate"])
    chosen = arguments.parse_args()
    figures = {}
    for count in chosen.counts:
        with tempfile.TemporaryDirectory() as scratch:
            table = write_photos(sorted(chosen.data.glob("aptos2019/train_images/*")), Path(scratch, "photos"), count)
            given = {
                "grade": ["grade", table.parent],
                "by-patient": ["grade", table.parent, "--by", "patient"],
                "check": ["check", table],
                "evaluate": ["evaluate", table, "--out", Path(scratch, "out")],
            }
            for command in chosen.commands:
                figures |= measure(f"{command}, {count} photos", *given[command])
    report(figures)


if __name__ == "__main__":
    main()
