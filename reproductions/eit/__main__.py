"""EiT on APTOS with both recipes, the head-count sweep, and pre-training on other data sets."""

from functools import partial
from pathlib import Path

import numpy as np

from reproductions.eit.combinations import Outputs
from reproductions.eit.tables import show
from reproductions.steps import Figures, Work, manifest_of, reproduce

HEAD_COUNTS = (2, 4, 6, 8, 12)
PRETRAINING_SOURCES = {"DeepDRiD": ("deepdrid",), "IDRiD": ("idrid",), "Both": ("deepdrid", "idrid")}
PRETRAINING_SHARES = (0.25, 0.5, 0.75, 1)
#: The paper's 16 patches from random weights, small enough for 29 ensembles on a CPU.
CHEAP = {
    **{"size": 128, "patch": 32, "depth": 4, "width": 192, "pretrained": "false", "layer_decay": 1},
    **{"batch_size": 32, "epochs": 4, "stages.tokenizer.epochs": 2, "stages.masked.epochs": 1},
    # With `eit`'s input and augmentation, so short a run learns only grade 0.
    **{"normalise": "local", "augment.rotation": 45, "augment.outline": 0},
}


def whole(recipe: str, work: Work) -> Figures:
    model = work.model(recipe, "train", work.aptos, "--recipe", recipe)
    stages = model.with_name(f"{recipe}.run") / "stages"
    epochs = {log.parent.stem: len(log.read_text().splitlines()) - 1 for log in sorted(stages.glob("*/metrics.csv"))}
    return {"epochs": epochs} | Outputs.of(model, work.aptos).all_tables()


def cheap(work: Work, name: str, data: Path, *options: object, **settings: object) -> Path:
    """All of these share one teacher, trained on APTOS."""
    teacher = work.model("teacher", "train", work.aptos, size=CHEAP["size"], epochs=5)
    taught = {"stages.deit.teacher": teacher}
    return work.model(name, "train", data, "--recipe", "eit", *options, **CHEAP, **taught, **settings)


def both_rules(model: Path, work: Work) -> Figures:
    epochs = manifest_of(model / "members" / "vit")["training"]["epochs"]
    return {"epochs": epochs} | Outputs.of(model, work.aptos).both_rules()


def heads(work: Work) -> Figures:
    return {"runs": {n: both_rules(cheap(work, f"heads-{n}", work.aptos, heads=n), work) for n in HEAD_COUNTS}}


def pretraining(work: Work) -> Figures:
    runs = {}
    for title, sources in PRETRAINING_SOURCES.items():
        rows = [row for row in work.rows() if row["source"] in sources and row["split"] != "test"]
        groups = np.random.default_rng(0).permutation(sorted({row["group"] for row in rows if row["split"] == "train"}))
        for share in PRETRAINING_SHARES:
            name, kept = f"{title.lower()}-{share * 100:.0f}", set(groups[: round(share * len(groups))])
            table = work.table(name, [row for row in rows if row["split"] == "val" or row["group"] in kept])
            trained = cheap(work, f"after-{name}", work.aptos, "--from", cheap(work, name, table))
            runs[f"{title}, {share:.0%}"] = both_rules(trained, work)
    return {"runs": {"None": both_rules(cheap(work, "heads-6", work.aptos), work)} | runs}


if __name__ == "__main__":
    recipes = {recipe: partial(whole, recipe) for recipe in ("eit", "eit-paper")}
    reproduce(recipes | {"heads": heads, "pretraining": pretraining}, show)
