"""Our figures beside the paper's."""

import numpy as np

from reproductions.steps import Figures, cell, markdown
from retigrade.evaluation.metrics import confusion_metrics
from retigrade.grades import GRADE_LABELS

HOSPITALS = {"aptos": "APTOS", "deepdrid": "DeepDRiD", "idrid": "IDRiD"}
#: Its table 4. Its tables 5 and 6 are worked out from this, since as printed they swap precision and recall.
PAPER_MATRIX = [[344, 2, 3, 1, 3], [3, 76, 4, 2, 2], [3, 2, 195, 3, 2], [2, 1, 1, 35, 1], [1, 2, 2, 3, 41]]


def show(results: dict[str, Figures]) -> str:
    runs = {f"`{name}`": results[name] for name in ("fedddr", "fedddr-paper") if name in results}
    tables = [_overall(runs), *_by_grade(runs), _sites(next(iter(runs.values()))["sites"])] if runs else []
    return "\n".join(tables + ([_hospitals(results["hospitals"])] if "hospitals" in results else []))


def _overall(runs: dict[str, Figures]) -> str:
    names = ("accuracy", "kappa", "macro.precision", "macro.recall")
    paper = confusion_metrics(np.array(PAPER_MATRIX, float))
    rows = [
        [name, f"{run['training']['rounds']} ({run['training']['best_round']})", *(cell(run["test"], n) for n in names)]
        for name, run in runs.items()
    ]
    return markdown(
        "Five sites (the paper's table 6)",
        ["", "Rounds (kept)", "Accuracy", "Kappa", "Mean precision", "Mean recall"],
        [*rows, ["The paper", 60, *(f"{paper[name]:.3f}" for name in names)]],
    )


def _by_grade(runs: dict[str, Figures]) -> list[str]:
    matrices = {name: run["test"]["confusion_matrix"] for name, run in runs.items()} | {"The paper": PAPER_MATRIX}

    def figures(matrix: np.ndarray, grade: int) -> str:
        found = confusion_metrics(matrix)
        wrong = matrix[grade].sum() + matrix[:, grade].sum() - 2 * matrix[grade, grade]
        values = [
            *(found[f"per_grade.{grade}.{name}"] for name in ("precision", "recall", "f1")),
            1 - wrong / matrix.sum(),
        ]
        return " / ".join("-" if np.isnan(value) else f"{value:.2f}" for value in values)

    return [
        markdown(
            title,
            ["Labelled", *matrices],
            [[label, *(write(m, grade) for m in matrices.values())] for grade, label in enumerate(GRADE_LABELS)],
        )
        for title, write in (
            (
                "Photos given grade 0, 1, 2, 3, 4 (its table 4)",
                lambda matrix, grade: ", ".join(map(str, matrix[grade])),
            ),
            (
                "Precision / recall / F1 / accuracy against the rest (its table 5)",
                lambda matrix, grade: figures(np.array(matrix, float), grade),
            ),
        )
    ]


def _sites(sites: dict[str, list[int]]) -> str:
    rows = [[label, *(counts[grade] for counts in sites.values())] for grade, label in enumerate(GRADE_LABELS)]
    return markdown("Training photos at each site (its table 1's proportions)", ["", *sites], rows)


def _hospitals(part: Figures) -> str:
    titles = {name: f"{title} alone" for name, title in HOSPITALS.items()} | {
        "federated": "Federated",
        "pooled": "Pooled",
    }
    rows = [
        [
            title,
            *(cell(part["tests"][name], figure) for figure in ("accuracy", "kappa", "referable.auc")),
            *(f"{part['tests'][name]['kappa_by_source'][source]:.3f}" for source in HOSPITALS),
        ]
        for name, title in titles.items()
    ]
    header = ["Trained on", "Accuracy", "Kappa", "Referral AUC", *(f"Kappa, {name}" for name in HOSPITALS.values())]
    return markdown(f"Three hospitals, {part['rounds']} rounds or epochs", header, rows)
