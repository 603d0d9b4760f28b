"""The model card's tables, for each source of the training corpus."""

from collections.abc import Callable

import numpy as np
from common import parser

from retigrade import Grader, Result
from retigrade.datasets.load import load_data
from retigrade.evaluation.scoring import Scored, positions_by_value, score
from retigrade.grades import GRADE_COUNT, LESIONS

OUTSIDE = "messidor"


def table(title: str, rows: dict[str, dict[str, object]]) -> None:
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    lines = [[title, *columns], ["---"] * (len(columns) + 1)]
    for name, row in rows.items():
        lines.append([name, *(f"{v:.3f}" if isinstance(v := row.get(c, ""), float) else str(v) for c in columns)])
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)


def by_source(scored: Scored) -> dict[str, Scored]:
    return {source: scored.only(at) for source, at in positions_by_value(scored.photos, "source").items()}


def grading(part: Scored, threshold: float) -> dict[str, object]:
    figures, outcomes = part.summary(), part.outcomes
    reached, referable = outcomes.probabilities[:, 2:].sum(axis=1) >= threshold, outcomes.truth >= 2

    def bounded(value: float, bounds: list[float]) -> str:
        return f"{value:.3f} ({bounds[0]:.3f}-{bounds[1]:.3f})"

    return {
        "Photos": figures["photos"],
        "AUC": bounded(figures["referable"]["auc"], figures["intervals"]["referable"]["auc"]),
        "Threshold: sensitivity": reached[referable].mean(),
        "specificity": 1 - reached[~referable].mean(),
        "Action: sensitivity": figures["referable"]["sensitivity"],
        "its specificity": figures["referable"]["specificity"],
        "Accuracy": figures["accuracy"],
        "Kappa": bounded(figures["kappa"], figures["intervals"]["kappa"]),
    }


def by_grade(part: Scored, holds: Callable[[Result], object]) -> dict[str, object]:
    flags, truth = np.array([bool(holds(result)) for result in part.results]), part.outcomes.truth
    parts = {"All": flags} | {str(grade): flags[truth == grade] for grade in range(GRADE_COUNT)}
    return {name: f"{each.sum()}/{len(each)}" for name, each in parts.items()}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--model")
    arguments.add_argument("--split", default="test")
    chosen = arguments.parse_args()
    tables = [chosen.data / f"{name}.csv" for name in ("graded", "lesions", "landmarks", "outside")]
    photos = [photo for photo in load_data(tables).photos if photo.split == chosen.split]
    grader, ungated = Grader.load(chosen.model), Grader.load(chosen.model, gate=False)
    calibration = grader.model.manifest.calibration
    scored = score(photos, ungated)
    sources = by_source(scored.with_grades())
    table("Gate off", {name: grading(part, calibration.referral_threshold) for name, part in sources.items()})
    inside = scored.only(np.flatnonzero([p.grade is not None and p.source != OUTSIDE for p in photos]))
    sources["all but the outside clinic"] = inside
    table("Given grade 4", {name: by_grade(part, lambda r: r.grade == 4) for name, part in sources.items()})
    for title, holds in {
        "Urgent": lambda result: result.urgent,
        "Routine": lambda result: result.action == "routine",
        "Laser scars": lambda result: result.laser_scars,
        "Macula not in view": lambda result: result.shows_macula is False,
        "Any outline": lambda r: any(r.strengths[k] >= calibration.thresholds.get(k, 2) for k in LESIONS),
    }.items():
        table(title, {name: by_grade(part, holds) for name, part in sources.items()})
    for name, part in (by_source(scored) | {"all": scored}).items():
        outputs = part.outputs()
        outputs.pop("urgent", None)
        table(name, outputs)
    gated = by_source(score(scored.with_grades().photos, grader))
    table("Refused", {name: by_grade(part, lambda r: r.status != "graded") for name, part in gated.items()})
    table("Refused, and referred", {name: by_grade(part, lambda r: r.plain_disease) for name, part in gated.items()})
    infants = [f"{result.status}, {result.action}" for result in grader.grade_many(chosen.data / "infant-widefield")]
    table("Infant wide-field", {outcome: {"Photos": infants.count(outcome)} for outcome in sorted(set(infants))})


if __name__ == "__main__":
    main()
