"""`federate serve`: run the rounds, keep the best, and hand out the model."""

import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from retigrade.evaluation.metrics import one_grade_failure, rounded
from retigrade.evaluation.thresholds import FIRST_THRESHOLDS
from retigrade.federation.aggregation import ServerAdam, Weights, average, fault_in
from retigrade.federation.kits import Kit, open_kit
from retigrade.federation.ledger import Ledger, Round
from retigrade.federation.link import listening
from retigrade.federation.messages import Answer, Finish, Score, Scores, Train, Update, pack, unpack
from retigrade.federation.report import write_report
from retigrade.federation.roster import Job, Roster, new_job_name
from retigrade.federation.shared_model import recipe_for_sites, save_shared_model, weights_of
from retigrade.federation.sums import Sums, is_better
from retigrade.files import Location
from retigrade.models.folder import Model, check_free, checksum, load_model
from retigrade.models.manifest import WEIGHTS_FILE, Calibration
from retigrade.models.record import Record, load_record, make_run_folder
from retigrade.progress import first_few, log
from retigrade.training.history import save_history
from retigrade.training.networks.network import Network, load_weights
from retigrade.training.publishing.publish import with_lineage
from retigrade.training.recipes.plan import load_recipe
from retigrade.training.recipes.recipe import PARENTS, Recipe
from retigrade.training.run import Trained, only_run
from retigrade.training.stage import claim

# A run may resume with other values of these.
_PATIENCE_WITH_SITES = {"quorum", "round_timeout", "start_wait"}


def serve(
    kit: Path,
    out: Path,
    *,
    recipe: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    from_model: Location | None = None,
    listen: str | None = None,
    overwrite: bool = False,
) -> Trained:
    opened = open_kit(kit, of_coordinator=True)
    check_free(out, overwrite)
    chosen, start = federated_recipe(recipe, settings, from_model)
    # The sites' photos are unknown here.
    record = Record.union([Record("none"), *([load_record(start)] if start else [])])
    with only_run(make_run_folder(out)):
        Coordinator(opened, out, chosen, start, overwrite).run(listen or opened.card.host, record)
    return Trained.of(out, 0)


def federated_recipe(
    recipe: Location | None, settings: Mapping[str, Any] | None, from_model: Location | None
) -> tuple[Recipe, Model | None]:
    start = load_model(from_model) if from_model is not None else None
    chosen = load_recipe(recipe or "fedddr", settings, start)
    recipe_for_sites(chosen.settings())
    # The sites' labels are unknown here, so the shared network has only the heads that it starts with.
    heads = start.manifest.outputs if start else {"grade"}
    return chosen.changed(tasks={name: weight * (name in heads) for name, weight in chosen.tasks.items()}), start


class Coordinator:
    def __init__(
        self,
        kit: Kit,
        folder: Path,
        recipe: Recipe,
        start: Model | None,
        overwrite: bool,
        data_digest: str | None = None,
        watch: Callable[[], None] = lambda: None,
    ) -> None:
        self._kit, self._folder, self._run_folder = kit, folder, make_run_folder(folder)
        self._recipe, self._lineage = with_lineage(recipe, {"start": start} if start else {})
        self._thresholds = start.manifest.calibration.thresholds if start else {}
        self._roster = Roster(kit.card.sites, watch)
        checkpoint = self._run_folder / "checkpoint.npz"
        identity = recipe.settings("publishing", *_PATIENCE_WITH_SITES) | {"data": data_digest}
        claim(checkpoint, identity | self._lineage, overwrite)
        torch.manual_seed(recipe.optimizer.seed)
        network = Network.of(
            recipe, recipe.wanted_tasks, recipe.network.pretrained and not start and not checkpoint.exists()
        )
        if start:
            load_weights(network, start.files[WEIGHTS_FILE], start.folder)
        adam = ServerAdam(recipe.federation.server_learning_rate, [name for name, _ in network.named_parameters()])
        self._ledger = Ledger(checkpoint, weights_of(network), adam)
        if checkpoint.exists():
            self._ledger.load()
            log.info("Resuming after round %d", len(self._ledger.history.rounds))

    def run(self, address: str, record: Record) -> None:
        sites, history = self._kit.card.sites, self._ledger.history
        with listening(self._kit, address, self._roster.reply_to) as link:
            self._roster.is_connected = link.is_connected
            log.info("Listening on %s:%d for %s", address, self._kit.card.port, first_few(sites, 10))
            self._roster.gather(0 if history.final else self._quorum_of(len(sites)), self._recipe.federation.start_wait)
            while not self._is_over():
                self._round(len(history.rounds) + 1)
            finish, weights = self._calibrate()
            log.info("Exporting to ONNX")
            save_shared_model(self._folder, self._ledger.best, finish, record)
            log.info("Report: %s", write_report(self._run_folder, history, sites, load_model(self._folder)))
            job = Job("Handing out the model", finish, weights, lambda *_: None)
            self._roster.collect(job, sites, len(sites), 0, self._recipe.federation.round_timeout)
        if missed := [site for site in sites if site not in job.answers]:
            log.warning("Away at the end, so send them a copy of %s: %s", self._folder, ", ".join(missed))

    def _is_over(self) -> bool:
        history = self._ledger.history
        has_converged = 0 < self._recipe.optimizer.patience <= len(history.rounds) - history.best_round
        return has_converged or len(history.rounds) >= self._recipe.federation.rounds

    def _round(self, number: int) -> None:
        recipe, ledger, history, started = self._recipe, self._ledger, self._ledger.history, time.monotonic()
        title = f"Round {number} of {recipe.federation.rounds}"
        fields, weights = self._work(ledger.shared)
        job = Job(title, Train(**fields, round=number), weights, self._fault_in_update)
        sites = np.random.default_rng([recipe.optimizer.seed, number]).permutation(self._kit.card.sites).tolist()
        wanted = max(1, round(recipe.federation.participation * len(sites)))
        self._roster.collect(job, sites, wanted, self._quorum_of(wanted), recipe.federation.round_timeout)
        updates = {site: answer for site, (answer, _) in sorted(job.answers.items()) if isinstance(answer, Update)}
        photos = [sum(update.photos_by_grade) for update in updates.values()]
        mean = average([unpack(job.answers[site][1]) for site in updates], photos)
        ledger.shared = ledger.adam.step(ledger.shared, mean) if recipe.federation.server_optimizer == "adam" else mean
        sums, unscored = self._score(f"{title}, scoring", ledger.shared)
        if not history.best_round or is_better(sums, history.rounds[history.best_round - 1].sums):
            history.best_round, ledger.best = number, ledger.shared
        done = Round(updates=updates, sums=sums, dropped=unscored | job.dropped, seconds=time.monotonic() - started)
        history.rounds.append(done)
        ledger.save()
        figures = done.figures()
        log.info(
            "%s, from %s: loss %.3f; validation accuracy %.3f, kappa %.3f%s",
            *(title, first_few(updates, 10), figures["train_loss"], figures["val_accuracy"], figures["val_kappa"]),
            " (best so far)" if history.best_round == number else "",
        )
        save_history(history.figures(), history.best_round, self._run_folder, "round")

    def _fault_in_update(self, answer: Answer, weights: bytes) -> str | None:
        if not isinstance(answer, Update) or not sum(answer.photos_by_grade):
            return "it sent no update"
        return fault_in(unpack(weights), self._ledger.shared) or ("its loss is NaN" if answer.loss is None else None)

    def _score(self, title: str, shared: Weights, temperature: float = 1) -> tuple[dict[str, Sums], dict[str, str]]:
        def fault(answer: Answer, _: bytes) -> str | None:
            return None if isinstance(answer, Scores) and answer.sums else "the model gives NaN on its photos"

        (fields, weights), sites = self._work(shared), self._kit.card.sites
        job = Job(title, Score(**fields, temperature=temperature), weights, fault)
        self._roster.collect(job, sites, len(sites), self._quorum_of(len(sites)), self._recipe.federation.round_timeout)
        answers = sorted(job.answers.items())
        return {
            site: found.sums for site, (found, _) in answers if isinstance(found, Scores) and found.sums
        }, job.dropped

    def _calibrate(self) -> tuple[Finish, bytes]:
        recipe, ledger, history = self._recipe, self._ledger, self._ledger.history
        temperature = Sums.total(history.rounds[history.best_round - 1].sums.values()).temperature()
        if not history.final:
            history.final = self._score("Calibrating", ledger.best, temperature)[0]
            ledger.save()
        total = Sums.total(history.final.values())
        figures = total.figures()
        threshold = total.referral_threshold(
            recipe.publishing.referral_sensitivity, recipe.publishing.highest_referral_threshold
        )
        by_site = {site: update.photos_by_grade for done in history.rounds for site, update in done.updates.items()}
        taught = np.sum(list(by_site.values()), axis=0).tolist()
        training = {
            "photos_by_grade": {"train": taught, "val": total.matrix.sum(axis=1).astype(int).tolist()},
            "sites": len(by_site),
            "rounds": len(history.rounds),
            "best_round": history.best_round,
            "validation": rounded({name: figures[name] for name in ("accuracy", "kappa", "auc")}),
        }
        fields, weights = self._work(ledger.best)
        return Finish(
            **fields,
            calibration=Calibration(
                temperature=temperature,
                referral_threshold=threshold,
                photos=total.photos,
                thresholds={"urgent": FIRST_THRESHOLDS["urgent"]} | self._thresholds,
            ),
            training=training | self._lineage,
            failure=one_grade_failure(total.matrix, taught),
        ), weights

    def _work(self, weights: Weights) -> tuple[dict[str, Any], bytes]:
        packed, recipe = pack(weights), self._recipe.settings(*PARENTS)
        return {"job": new_job_name(), "recipe": recipe, "weights": checksum(packed)}, packed

    def _quorum_of(self, sites: int) -> int:
        return max(1, math.ceil(self._recipe.federation.quorum * sites - 1e-9))
