"""Run the rounds, keep the best, and hand out the model."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from retigrade.errors import RetigradeError
from retigrade.evaluation.metrics import rounded
from retigrade.evaluation.thresholds import fit_threshold, starting_thresholds
from retigrade.federation.aggregation import COUNTS, LOSS, TRUNK, WEIGHT, Layout, ServerAdam, Weights
from retigrade.federation.ledger import History, Ledger, Round, Scores
from retigrade.federation.plan import FIRST_WEIGHTS_FILE, Plan
from retigrade.federation.protocol import Count, Finish, Score, Train, fewest_in_a_sum, quorum_of, unpack
from retigrade.federation.report import write_report
from retigrade.federation.shared_model import recipe_for_sites, save_shared_model, weights_of
from retigrade.federation.summation import Poll, Sites, Total, secure_sum
from retigrade.federation.sums import LENGTHS, RISE
from retigrade.grades import GRADE_COUNT, LESIONS
from retigrade.models.folder import load_model
from retigrade.models.manifest import Calibration
from retigrade.models.record import Record, make_run_folder
from retigrade.progress import first_few, log
from retigrade.training.history import save_history
from retigrade.training.networks.network import Network, load_weights

_SECONDS_BETWEEN_PLOTS = 30


class Coordinator:
    """Follows the plan in `plan_folder`, or resumes it from the checkpoint beside `out`."""

    def __init__(self, sites: Sites, plan_folder: Path, out: Path, record: Record) -> None:
        self._sites, self._out, self._record, self._run_folder = sites, out, record, make_run_folder(out)
        self._plan, self._plan_folder = Plan.read(plan_folder), plan_folder
        self._recipe = recipe_for_sites(self._plan.recipe)
        self._start = load_model(plan_folder / self._plan.start) if self._plan.start else None
        self._ledger = Ledger(self._run_folder)
        self._last_plot = -math.inf

    def run(self) -> None:
        """Raises RetigradeError where too few sites give usable answers."""
        history = self._ledger.load() or self._begin()
        self._values = self._values_for(history.tasks)
        parameters = [name for name, _ in Network.of(self._recipe, history.tasks).named_parameters()]
        while not self._is_over(history):
            started = time.monotonic()
            if not history.rounds or history.rounds[-1].scores:
                self._train(history, parameters)
            self._end_round(history, started)
            self._sites.admit_newcomers()
        if not history.best_round:
            raise RetigradeError("every round was lost; start again with --overwrite and more rounds")
        save_history(history.metrics(), history.best_round, self._run_folder, "round")
        finish, weights = self._calibrate(history), self._ledger.get(history.best)
        log.info("Exporting to ONNX")
        save_shared_model(self._out, unpack(weights), finish, self._record, self._start)
        log.info("Report: %s", write_report(self._run_folder, history, self._sites.names, load_model(self._out)))
        names = self._sites.names
        served = self._poll("Handing out the model").ask(finish, weights, names, len(names), 0, lambda *_: None)
        if missed := [site for site in names if site not in served]:
            log.warning("Away at the end, so send them a copy of %s: %s", self._out, ", ".join(missed))

    def _begin(self) -> History:
        """Count the photos, and give the network a head for each task that it has or that enough sites can teach."""
        order = Count(run=self._plan.run, recipe=self._plan.recipe, masked=self._plan.masked)
        total = Total({}, [])
        while COUNTS not in total.terms:
            names = self._sites.names
            total = self._sum(self._poll("Counting photos"), order, b"", {COUNTS: GRADE_COUNT}, names, len(names))
        labels = {offer.site: offer.labels for offer in total.offers}
        inherited = self._start.manifest.outputs if self._start else {}
        wanted = set(self._recipe.wanted_tasks)
        network = Network.of(self._recipe, wanted & {"grade", *inherited, *self._taught(labels)})
        load_weights(network, (self._plan_folder / FIRST_WEIGHTS_FILE).read_bytes(), self._plan_folder)
        if len(network.tasks) > 1:
            log.info("Tasks: %s", ", ".join(network.tasks))
        if alone := wanted.intersection(task for tasks in labels.values() for task in tasks) - self._taught(labels):
            log.warning("Only one site has labels for %s, so they stay there and are not learned", first_few(alone, 9))
        weights = self._ledger.put(weights_of(network))
        history = History(
            tasks=network.tasks,
            labels=labels,
            photos_by_grade=total.terms[COUNTS].tolist(),
            sites_counted=len(labels),
            shared=weights,
            best=weights,
        )
        self._ledger.save(history)
        return history

    def _is_over(self, history: History) -> bool:
        if history.rounds and not history.rounds[-1].scores:
            return False
        has_converged = 0 < self._recipe.optimizer.patience <= len(history.rounds) - history.best_round
        return has_converged or len(history.rounds) >= self._recipe.federation.rounds

    def _train(self, history: History, parameters: Sequence[str]) -> None:
        number, federation = len(history.rounds) + 1, self._recipe.federation
        taught = sorted(self._taught(history.labels).intersection(history.tasks) - {"grade"})
        scale = max(self._recipe.optimizer.batch_size, sum(history.photos_by_grade))
        order = Train(**self._fields(), weights=history.shared, round=number, taught=taught, scale=scale)
        packed = self._ledger.get(history.shared)
        shared, poll = unpack(packed), self._poll(self._title(number))
        layout = Layout(shared, taught)
        preferred = np.random.default_rng([self._recipe.optimizer.seed, number]).permutation(self._sites.names).tolist()
        wanted = max(fewest_in_a_sum(self._plan.masked), round(federation.participation * len(preferred)))
        total = self._sum(poll, order, packed, layout.lengths(), preferred, wanted)
        loss, photos = total.terms.get(LOSS, (0, 0))
        done = Round(sites=total.sites, loss=loss / photos if photos else None, dropped=poll.dropped)
        if WEIGHT + TRUNK in total.terms:
            mean = layout.mean(total.terms, scale)
            if federation.server_optimizer == "adam":
                mean = self._adam_step(history, parameters, shared, mean)
            history.shared = self._ledger.put(mean)
            history.labels |= {offer.site: offer.labels for offer in total.offers}
            if len(total.sites) > history.sites_counted:
                history.photos_by_grade, history.sites_counted = total.terms[COUNTS].tolist(), len(total.sites)
        history.rounds.append(done)
        # At once: the sites will not give this round to another group.
        self._ledger.save(history)

    def _adam_step(self, history: History, parameters: Sequence[str], shared: Weights, mean: Weights) -> Weights:
        moments = [unpack(self._ledger.get(name)) for name in history.adam_moments or ()]
        steps = sum(bool(done.sites) for done in history.rounds)
        adam = ServerAdam(self._recipe.federation.server_learning_rate, parameters, steps, *moments)
        stepped = adam.step(shared, mean)
        history.adam_moments = self._ledger.put(adam.first_moments), self._ledger.put(adam.second_moments)
        return stepped

    def _end_round(self, history: History, started: float) -> None:
        done, number = history.rounds[-1], len(history.rounds)
        poll, scores = self._poll(f"{self._title(number)}, scoring"), Scores()
        if done.sites:
            scores = self._score(poll, history, history.shared, self._sites.names, is_final=False)
            if _is_best(scores, history):
                history.best_round, history.best = number, history.shared
        done.scores, done.dropped, done.seconds = scores, poll.dropped | done.dropped, time.monotonic() - started
        self._ledger.save(history)
        if not done.sites:
            log.warning("%s was lost, so that no site's own result is exposed", self._title(number))
            return
        metrics, names = done.metrics(), {"train_loss": "loss", "val_accuracy": "validation accuracy"}
        shown = [f"{names.get(name, 'kappa')} {metrics[name]:.3f}" for name in (*names, "val_kappa")]
        log.info(
            "%s, from %s: %s%s",
            *(self._title(number), first_few(done.sites, 10)),
            ", ".join(figure for figure in shown if not figure.endswith("nan")) or "not scored",
            " (best so far)" if history.best_round == number and scores.terms else "",
        )
        if time.monotonic() - self._last_plot > _SECONDS_BETWEEN_PLOTS:
            save_history(history.metrics(), history.best_round, self._run_folder, "round")
            self._last_plot = time.monotonic()

    def _score(self, poll: Poll, history: History, weights: str, panel: Sequence[str], is_final: bool) -> Scores:
        """At the temperature that the best round so far calls for."""
        best = _best_scores(history).sums
        temperature = best.temperature() if best.is_exact else self._first_calibration().temperature
        order = Score(**self._fields(), weights=weights, best=history.best, temperature=temperature, is_final=is_final)
        preferred = sorted(self._sites.names, key=lambda site: site not in panel)
        total = self._sum(poll, order, self._ledger.get(weights), LENGTHS, preferred, len(panel))
        terms = {name: values.tolist() for name, values in total.terms.items()}
        return Scores(sites=total.sites if terms else [], temperature=temperature, terms=terms)

    def _calibrate(self, history: History) -> Finish:
        if history.final is None:
            # Sites give one model's scores to one group only. Without it, the round's own scores must do.
            best = _best_scores(history)
            final = self._score(self._poll("Calibrating"), history, history.best, best.sites or self._sites.names, True)
            history.final = final if final.terms else best
            self._ledger.save(history)
        sums, wanted, calibration = history.final.sums, self._recipe.publishing, self._first_calibration()
        outputs = {"urgent", *history.tasks, *(LESIONS if "lesions" in history.tasks else ())}
        thresholds = starting_thresholds(sorted(outputs), calibration.thresholds, sums.task_metrics())
        if sums.is_exact:
            calibration = Calibration(
                temperature=history.final.temperature,
                referral_threshold=sums.referral_threshold(
                    wanted.referral_sensitivity, wanted.highest_referral_threshold
                ),
                photos=sums.photos,
            )
            fitted = {name: fit_threshold(name, sums.strengths(name)) for name in thresholds}
            thresholds |= {name: value for name, value in fitted.items() if value is not None}
        else:
            log.warning("No exact scores, so the model is not calibrated; each site should run `retigrade calibrate`")
        taught, metrics = np.rint(history.photos_by_grade).clip(0).astype(int).tolist(), sums.metrics()
        training = {
            "photos_by_grade": {"train": taught, "val": sums.matrix.sum(axis=1).astype(int).tolist()},
            "sites": len({site for done in history.rounds for site in done.sites}),
            "rounds": len(history.rounds),
            "best_round": history.best_round,
            "masked": self._plan.masked,
            "exact_scores": bool(sums.is_exact),
            "validation": rounded({name: metrics[name] for name in ("accuracy", "kappa", "auc")} | sums.task_metrics()),
        }
        return Finish(
            recipe=self._values,
            weights=history.best,
            calibration=calibration.model_copy(update={"thresholds": thresholds}),
            training=training | self._plan.lineage,
            failure=sums.failure(taught),
        )

    def _first_calibration(self) -> Calibration:
        """The starting model's, fitted on none of these photos."""
        highest = self._recipe.publishing.highest_referral_threshold
        if self._start is None:
            return Calibration(temperature=1, referral_threshold=highest, photos=0)
        own = self._start.manifest.calibration
        return own.model_copy(update={"photos": 0, "referral_threshold": min(own.referral_threshold, highest)})

    def _taught(self, labels: Mapping[str, Sequence[str]]) -> set[str]:
        holders = Counter(task for tasks in labels.values() for task in set(tasks))
        return {task for task, sites in holders.items() if sites >= fewest_in_a_sum(self._plan.masked)}

    def _values_for(self, tasks: Sequence[str]) -> dict[str, Any]:
        return self._plan.recipe | {"tasks": {n: weight * (n in tasks) for n, weight in self._recipe.tasks.items()}}

    def _fields(self) -> dict[str, Any]:
        return {"run": self._plan.run, "recipe": self._values, "masked": self._plan.masked}

    def _title(self, number: int) -> str:
        return f"Round {number} of {self._recipe.federation.rounds}"

    def _poll(self, title: str) -> Poll:
        return Poll(self._sites, title, self._recipe.federation.round_timeout)

    def _sum(
        self,
        poll: Poll,
        order: Count | Train | Score,
        weights: bytes,
        lengths: Mapping[str, int],
        preferred: Sequence[str],
        wanted: int,
    ) -> Total:
        needed = quorum_of(wanted, self._recipe.federation.quorum, self._plan.masked)
        return secure_sum(poll, order, weights, lengths, preferred, wanted, needed)


def _best_scores(history: History) -> Scores:
    return (history.rounds[history.best_round - 1].scores if history.best_round else None) or Scores()


def _is_best(scores: Scores, history: History) -> bool:
    """Two rounds compare only on the sites that scored both. With too few, the later wins, unless it has no scores."""
    if RISE in scores.terms:
        return scores.terms[RISE][0] < 0
    return scores.sums.is_exact or not _best_scores(history).sums.is_exact
