"""Each feature on DeepDRiD's test photos, by command and from Python, beside the floor of decoding plus network."""

import csv
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from common import RETIGRADE, beside_floor, parser, report, run

import retigrade
from retigrade import Grader
from retigrade.datasets.load import load_data


def write_study(data: Path, folder: Path, size: int) -> Path:
    photos = [p for p in load_data(data / "all.csv").photos if (p.source, p.split) == ("deepdrid", "test")][:size]
    folder.mkdir()
    with (folder / "labels.csv").open("w", newline="") as file:
        rows = ([Path(shutil.copy(photo.path, folder)).name, photo.grade] for photo in photos)
        csv.writer(file).writerows([["image", "grade"], *rows])
    return folder / "labels.csv"


def jobs_for(table: Path, out: Callable[[], Path], is_large: bool) -> dict[str, Callable[[], object]]:
    def command(*arguments: object) -> Callable[[], object]:
        return lambda: run(*RETIGRADE, *arguments, out())

    folder, twin, grader = table.parent, shutil.copytree(Grader.load().model.folder, out()), Grader.load()
    jobs = {
        "grade": partial(run, *RETIGRADE, "grade", folder),
        "grade --by patient": partial(run, *RETIGRADE, "grade", folder, "--by", "patient"),
        "grade --report": command("grade", folder, "--report"),
        "grade --letters": command("grade", folder, "--letters"),
        "evaluate": command("evaluate", table, "--out"),
        "evaluate --by patient": command("evaluate", table, "--by", "patient", "--out"),
        "compare, two models": command("compare", "built-in", twin, "--on", table, "--out"),
        "Python: grade_many": lambda: list(grader.grade_many(folder)),
        "Python: explain and embed": lambda: list(grader.grade_many(folder, explain=True, embed=True)),
        "Python: evaluate": lambda: retigrade.evaluate(table, out()),
        "Python: compare": lambda: retigrade.compare(["built-in", twin], out(), on=table),
    }
    if is_large:
        jobs |= {
            "calibrate": command("calibrate", table, "--out"),
            "Python: calibrate": lambda: retigrade.calibrate(table, out()),
        }
    return jobs


def main() -> None:
    data, figures, numbers = parser(__doc__).parse_args().data, {}, count()
    with tempfile.TemporaryDirectory() as scratch:
        for size in (20, 400):
            table = write_study(data, Path(scratch, f"{size} photos"), size)
            jobs = jobs_for(table, lambda: Path(scratch, str(next(numbers))), size > 100)
            times = beside_floor(jobs, sorted(set(table.parent.iterdir()) - {table}), Grader.load())
            figures |= {f"{size} photos, {name}: seconds": time for name, time in times.items()}
    report(figures)


if __name__ == "__main__":
    main()
