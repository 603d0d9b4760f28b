"""Three clinics fine-tune a model that has seen none of them: alone, federated, pooled, and under privacy budgets."""

import csv
import random
import subprocess
from functools import partial
from pathlib import Path

from reproductions.steps import Figures, Work, cell, manifest_of, markdown, reproduce

CLINICS = {"odir": "ODIR", "eyepacs": "EyePACS", "melaka": "Melaka"}
EPSILONS = (8, 3, 1)
#: Its built-in model learned from APTOS, DeepDRiD and IDRiD alone.
COMMIT = "f9699e2"
#: At each clinic, so that two cores suffice.
MOST_PHOTOS = {"train": 300, "val": 60, "test": 160}
PASSES = 3
# Fixed beforehand, not tuned. Of EfficientNet-B0, the last block and the layers after it learn...
SETTINGS = {"frozen_layers": 16, "learning_rate": 3e-4, "epochs": PASSES, "rounds": PASSES}
# ...and under noise only the classifier, from large batches.
PRIVATE_SETTINGS = SETTINGS | {"frozen_layers": 17, "learning_rate": 3e-3, "batch_size": 100}


def table(work: Work, name: str, clinics: list[str]) -> Path:
    """Those clinics' graded photos, as whole patients drawn at random from each of the corpus's splits."""
    everything = [row for row in csv.DictReader((work.data / "graded.csv").read_text().splitlines()) if row["grade"]]
    rows = []
    for clinic, (split, most) in ((clinic, limit) for clinic in clinics for limit in MOST_PHOTOS.items()):
        patients: dict[str, list[dict[str, str]]] = {}
        for row in everything:
            if (row["source"], row["split"]) == (clinic, split):
                patients.setdefault(row["group"], []).append(row)
        drawn: list[dict[str, str]] = []
        for photos in random.Random(0).sample(list(patients.values()), len(patients)):
            drawn += photos if len(drawn) + len(photos) <= most else []
        rows += drawn
    columns = ("image", "grade", "split", "source", "group", "patient")
    return work.table(name, [{column: row[column] for column in columns} for row in rows])


def first_model(work: Work) -> Path:
    """From the repository's history."""
    folder = work.folder / "before"
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("network.onnx", "weights.safetensors", "manifest.json"):
        if not (folder / name).exists():
            shown = ["git", "show", f"{COMMIT}:src/retigrade/models/builtin/{name}"]
            (folder / name).write_bytes(subprocess.run(shown, check=True, capture_output=True).stdout)
    return folder


def measured(work: Work, model: Path, data: Path) -> Figures:
    """A model's test figures, at each of the table's clinics and at all together."""
    test, names = work.test(model, data, ["source"]), ("kappa", "referable")
    return {
        place: {name: part[name] for name in names} | {"intervals": {name: part["intervals"][name] for name in names}}
        for place, part in (test["breakdown"]["source"] | {"all": test}).items()
    }


def before(work: Work) -> Figures:
    return {"tests": measured(work, first_model(work), table(work, "clinics", list(CLINICS)))}


def trained(name: str, clinics: list[str], work: Work) -> Figures:
    data = table(work, name, clinics)
    return {"tests": measured(work, work.model(name, "train", data, "--from", first_model(work), **SETTINGS), data)}


def alone(work: Work) -> Figures:
    return {"tests": {clinic: trained(clinic, [clinic], work)["tests"][clinic] for clinic in CLINICS}}


def federated(name: str, epsilon: float | None, work: Work) -> Figures:
    data = table(work, "clinics", list(CLINICS))
    command = ["federate", "simulate", data, "--site-column=source", "--recipe=fine-tune", "--from", first_model(work)]
    budget, settings = ([f"--epsilon={epsilon}"], PRIVATE_SETTINGS) if epsilon else ([], SETTINGS)
    model = work.model(name, *command, *budget, **settings)
    return {"training": manifest_of(model)["training"], "tests": measured(work, model, data)}


def show(results: dict[str, Figures]) -> str:
    """The tables of the parts that are done."""
    titles = {"before": "Before", "alone": "Each alone", "federated": "Federated", "pooled": "Pooled"}
    titles |= {f"epsilon-{epsilon}": f"Federated, epsilon {epsilon}" for epsilon in EPSILONS}

    def row(tests: Figures, names: tuple[str, ...]) -> list[str]:
        return [
            " / ".join(cell(tests[place], name, place == "all" and len(names) == 1) for name in names)
            if place in tests
            else ""
            for place in (*CLINICS, "all")
        ]

    figures = {
        "Referral AUC": ("referable.auc",),
        "Kappa": ("kappa",),
        "Sensitivity / specificity of referral": ("referable.sensitivity", "referable.specificity"),
    }
    return "\n".join(
        markdown(
            heading,
            ["", *CLINICS.values(), "All three"],
            [[title, *row(results[part]["tests"], names)] for part, title in titles.items() if part in results],
        )
        for heading, names in figures.items()
    )


if __name__ == "__main__":
    parts = {"before": before, "federated": partial(federated, "federated", None)}
    parts |= {f"epsilon-{epsilon}": partial(federated, f"epsilon-{epsilon}", epsilon) for epsilon in EPSILONS}
    reproduce(parts | {"alone": alone, "pooled": partial(trained, "pooled", list(CLINICS))}, show)
