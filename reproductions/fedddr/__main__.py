"""FedDDR on five sites with both recipes, and three data sets as three hospitals."""

import json
from functools import partial

from reproductions.fedddr.tables import HOSPITALS, show
from reproductions.steps import Figures, Work, manifest_of, reproduce

PAPER_ROUNDS = 60


def five_sites(recipe: str, work: Work) -> Figures:
    command = ("federate", "simulate", work.aptos, "--partition", "paper", "--recipe", recipe)
    model = work.model(recipe, *command, rounds=PAPER_ROUNDS, server_share=0.1, epochs=3)
    return {
        "sites": json.loads(model.with_name(f"{recipe}.run").joinpath("sites.json").read_bytes()),
        "training": manifest_of(model)["training"],
        "test": work.test(model, work.aptos),
    }


def three_hospitals(work: Work) -> Figures:
    """Every run passes over each of its photos as often: one epoch for each of the federation's rounds."""
    everything = work.data / "all.csv"
    recipe = ("--recipe", "fedddr")
    network = {"backbone": "efficientnet_b0.ra_in1k", "learning_rate": 8e-4}
    models = {
        "federated": work.model(
            "federated", "federate", "simulate", everything, "--site-column", "source", *recipe, **network
        )
    }
    rounds = manifest_of(models["federated"])["training"]["rounds"]
    tables = {name: work.table(name, [row for row in work.rows() if row["source"] == name]) for name in HOSPITALS}
    for name, table in (tables | {"pooled": everything}).items():
        models[name] = work.model(name, "train", table, *recipe, **network, epochs=rounds)
    tests = {name: work.test(model, everything, ["source"]) for name, model in models.items()}
    return {"rounds": rounds, "tests": {name: _in_brief(test) for name, test in tests.items()}}


def _in_brief(test: Figures) -> Figures:
    names = ("accuracy", "kappa", "referable")
    return {name: test[name] for name in ("photos", *names)} | {
        "intervals": {name: test["intervals"][name] for name in names},
        "kappa_by_source": {source: part["kappa"] for source, part in test["breakdown"]["source"].items()},
    }


if __name__ == "__main__":
    recipes = {recipe: partial(five_sites, recipe) for recipe in ("fedddr", "fedddr-paper")}
    reproduce(recipes | {"hospitals": three_hospitals}, show)
