"""Our figures beside the paper's."""

from collections.abc import Iterable, Iterator

from reproductions.eit import paper
from reproductions.steps import Figures, cell, markdown

RULES = ("mean", "vote")


def show(results: dict[str, Figures]) -> str:
    recipes = {name: results[name] for name in ("eit", "eit-paper") if name in results}
    tables = [_overview(recipes), *(table for name, part in recipes.items() for table in _recipe(name, part))]
    if "heads" in results:
        tables.append(_sweep("Heads (the paper's figure 9)", results["heads"]["runs"], {}))
    if "pretraining" in results:
        tables.append(_sweep("Pre-training (its table 6)", results["pretraining"]["runs"], paper.TABLE_6))
    return "\n".join(tables)


def _overview(recipes: dict[str, Figures]) -> str:
    rows = [
        [f"`{name}`", *(cell(part["in_full"][rule], figure) for rule in RULES for figure in ("accuracy", "kappa"))]
        for name, part in recipes.items()
    ]
    theirs = [_shares([paper.TABLE_2[figure][at]]) for at in range(len(RULES)) for figure in ("accuracy", "kappa")]
    header = ["", "Accuracy, mean", "Kappa, mean", "Accuracy, vote", "Kappa, vote"]
    return markdown("The two ensembles", header, [*rows, ["The paper", *theirs]])


def _recipe(name: str, part: Figures) -> Iterator[str]:
    yield markdown(f"`{name}`: epochs run", list(part["epochs"]), [list(part["epochs"].values())])
    yield markdown(
        f"`{name}`: every subset (the paper's tables 1 and 7)",
        ["Members", "Accuracy, mean", "Kappa, mean", "Accuracy, vote", "Weights", "Paper's mean / vote", "Its weights"],
        (
            [
                subset,
                *(
                    cell(ours[rule], figure)
                    for rule, figure in (("mean", "accuracy"), ("mean", "kappa"), ("vote", "accuracy"))
                ),
                _listed(ours["weights"]),
                _shares(paper.TABLE_1[subset][:2]),
                _listed(paper.TABLE_1[subset][2]),
            ]
            for subset, ours in part["subsets"].items()
        ),
    )
    full = part["in_full"]
    yield markdown(
        f"`{name}`: all four (its table 2)",
        ["", "Weighted mean", "Vote", "Paper's mean / vote"],
        (
            [f"`{figure}`", *(cell(full[rule], figure) for rule in RULES), _shares(theirs)]
            for figure, theirs in paper.TABLE_2.items()
        ),
    )
    yield markdown(
        f"`{name}`: each grade, ours / the paper's (its table 3)",
        ["", *range(5)],
        (
            [
                f"{rule.capitalize()}, {figure}",
                *(
                    f"{cell(full[rule], f'per_grade.{grade}.{figure}', interval=False)} / {_shares([value])}"
                    for grade, value in enumerate(theirs)
                ),
            ]
            for rule in RULES
            for figure, theirs in paper.TABLE_3[rule].items()
        ),
    )
    yield markdown(
        f"`{name}`: accuracy at fixed weights (its table 5)",
        ["ViT, DeiT, BEiT, CaiT", "Validation", "Test", "Paper"],
        (
            [_listed(row[:4]), f"{ours['val']:.3f}", f"{ours['test']:.3f}", _shares(row[4:])]
            for row, ours in zip(paper.TABLE_5, part["fixed_weights"], strict=True)
        ),
    )


def _sweep(title: str, runs: Figures, theirs: dict[str, tuple[float, float]]) -> str:
    header = [
        "",
        "Epochs",
        "Accuracy, mean",
        "Accuracy, vote",
        "Kappa, mean",
        *(["Paper's mean / vote"] if theirs else []),
    ]
    rows = (
        [
            name,
            run["epochs"],
            *(cell(run[rule], "accuracy") for rule in RULES),
            cell(run["mean"], "kappa"),
            *([_shares(theirs[name])] if theirs else []),
        ]
        for name, run in runs.items()
    )
    return markdown(title, header, rows)


def _shares(per_cent: Iterable[float]) -> str:
    return " / ".join(f"{value / 100:.3f}" for value in per_cent)


def _listed(weights: Iterable[float]) -> str:
    return ", ".join(f"{weight:g}" for weight in weights)
