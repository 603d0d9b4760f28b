"""What the reproductions share. Each is a set of parts; a finished part is a JSON file of figures."""

import argparse
import csv
import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import retigrade
from retigrade.files import write_text
from retigrade.reports.pages import figure

Figures = dict[str, Any]


@dataclass(frozen=True)
class Work:
    data: Path
    folder: Path
    #: The user's --set values, which win over a part's own.
    settings: list[str]

    @property
    def aptos(self) -> Path:
        return self.data / "aptos2019" / "split.csv"

    def model(self, name: str, *command: object, **settings: object) -> Path:
        """Run or resume a command that makes a model. One that failed to learn is a result too."""
        out = self.folder / name
        if not (out / "manifest.json").exists():
            changes = [f"--set={change}" for change in (*(f"{k}={v}" for k, v in settings.items()), *self.settings)]
            done = subprocess.run([sys.executable, "-m", "retigrade", *map(str, command), "--out", str(out), *changes])
            if not (out / "manifest.json").exists():
                sys.exit(done.returncode)
        return out

    def test(self, model: Path, data: Path, breakdown: Sequence[str] = ()) -> Figures:
        """The test split with the gate off, so that every photo counts."""
        out = self.folder / "evaluations" / model.name
        return retigrade.evaluate(data, out, model=model, split="test", gate=False, breakdown=breakdown)

    def rows(self) -> list[dict[str, str]]:
        return list(csv.DictReader((self.data / "all.csv").read_text().splitlines()))

    def table(self, name: str, rows: Sequence[Mapping[str, str]]) -> Path:
        """Some rows of all.csv, as a table beside links to their photos."""
        path = self.folder / "data" / f"{name}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        for folder in {row["image"].partition("/")[0] for row in rows}:
            if not (path.parent / folder).exists():
                (path.parent / folder).symlink_to(self.data / folder)
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        return path


def reproduce(parts: Mapping[str, Callable[[Work], Figures]], show: Callable[[dict[str, Figures]], str]) -> None:
    parser = argparse.ArgumentParser(description="Run the parts that are not done, and print the tables.")
    parser.add_argument("data", type=Path, help="the public data sets' folder")
    parser.add_argument("work", type=Path, help="a folder for the models; the same command resumes")
    parser.add_argument("--parts", nargs="*", choices=parts, default=list(parts))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change every recipe")
    parser.add_argument("--results", type=Path, help="where each part's figures go; by default WORK/results")
    chosen = parser.parse_args()
    files = {name: (chosen.results or chosen.work / "results") / f"{name}.json" for name in parts}
    for name in chosen.parts:
        if not files[name].exists():
            figures = parts[name](Work(chosen.data.resolve(), chosen.work.resolve(), chosen.set))
            short = json.loads(
                json.dumps({"set": chosen.set} | figures), parse_float=lambda text: round(float(text), 4)
            )
            write_text(files[name], json.dumps(short, separators=(",", ":")) + "\n")
    print(show({name: json.loads(file.read_bytes()) for name, file in files.items() if file.exists()}))


def manifest_of(model: Path) -> Figures:
    return json.loads((model / "manifest.json").read_bytes())


def cell(metrics: Figures, name: str, interval: bool = True) -> str:
    """A figure of metrics.json by its dotted name."""
    value, bounds = metrics, metrics["intervals"]
    for key in name.split("."):
        value, bounds = value[key], bounds[key]
    return figure(value) + (f" ({bounds[0]:.3f}-{bounds[1]:.3f})" if interval and bounds and value is not None else "")


def markdown(title: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([f"### {title}", "", lines[0], "|---" * len(header) + "|", *lines[1:], ""])
