"""Whole runs with real networks, in one process."""

import contextlib

import numpy as np
import pytest
from federated_samples import SITES, Wire
from marked_samples import TINY_TASKS, save_marked_set
from samples import TINY, save_data_set

import retigrade
from retigrade.errors import RetigradeError
from retigrade.federation import coordinator, local
from retigrade.federation.coordinator import Coordinator
from retigrade.federation.join import site_photos
from retigrade.federation.ledger import Ledger
from retigrade.federation.local import Local, site_data
from retigrade.federation.plan import federated_recipe, write_plan
from retigrade.federation.privacy import Budget, epsilon_of
from retigrade.federation.protocol import Upload, unpack
from retigrade.federation.shared_model import recipe_for_sites
from retigrade.models.folder import load_model
from retigrade.models.record import Record
from retigrade.training.recipes.plan import load_recipe


class Killed(BaseException):
    pass


class Run:
    def __init__(self, folder, photos, settings, recipe=None, masked=True, budgets=None):
        self.folder, self.finish = folder, None
        write_plan(folder / "plan", *federated_recipe(recipe, TINY | settings, None), masked, None)
        workers = {
            site: Local(site, own, folder / site, None, 5, (budgets or {}).get(site)) for site, own in photos.items()
        }
        self.wire = Wire(workers, folder, allow_unmasked=not masked)

    def go(self, export=False):
        def stop_at_export(folder, weights, finish, *_):
            self.finish = finish
            raise Killed

        for site in self.wire.names:
            self.wire.withdraw(site)
        with pytest.MonkeyPatch.context() as patch:
            if not export:
                patch.setattr(coordinator, "save_shared_model", stop_at_export)
            patch.setattr(coordinator, "save_history", lambda *_: None)
            with contextlib.suppress(Killed):
                Coordinator(self.wire, self.folder / "plan", self.folder / "model", Record()).run()
        self.history = (ledger := Ledger(self.folder / "model.run")).load()
        self.weights = unpack(ledger.get(self.history.shared))
        return self

    def on(self, kind, number, act):
        """Act just before the first order of that kind in that round."""
        current = [0]

        def watch(site, order, has_answered):
            current[0] = getattr(order, "round", current[0])
            if (order.kind, current[0]) == (kind, number):
                self.wire.on_order = lambda *_: None
                act()

        self.wire.on_order = watch
        return self


def kill():
    raise Killed


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospitals")
    tables = {site: save_data_set(folder / site, 50 + 10 * at, 100 * at) for at, site in enumerate(SITES)}
    return {site: site_photos(table, None)[0] for site, table in tables.items()}


def test_a_masked_round_is_fedavg_to_rounding(photos, tmp_path, monkeypatch):
    trained, weights_of = [], local.weights_of
    monkeypatch.setattr(local, "weights_of", lambda network: trained.append(weights_of(network)) or trained[-1])
    run = Run(tmp_path, photos, {"rounds": 1}).go()
    order = [site for site, order, *_ in run.wire.received if order.kind == "train"]
    counts = [len(site_data(photos[site], tmp_path / site, 64, 5, False).part("train")) for site in order]
    assert len(set(counts)) == 3
    assert sum(run.finish.training["photos_by_grade"]["train"]) == sum(counts)
    for name, values in run.weights.items():
        if values.dtype.kind == "f":
            plain = np.average([own[name] for own in trained], axis=0, weights=counts)
            assert values == pytest.approx(plain, abs=3e-7, rel=3e-7), name


def test_a_killed_coordinator_resumes_to_the_same_model(photos, tmp_path):
    settings = {"rounds": 2, "server_optimizer": "adam"}
    two = {site: photos[site] for site in SITES[:2]}
    whole, stopped = (
        Run(tmp_path / "a", two, settings).go(),
        Run(tmp_path / "b", two, settings).on("upload", 2, kill).go(),
    )
    assert stopped.on("score", 2, kill).go().finish is None
    assert stopped.go().history.shared == whole.history.shared
    assert stopped.finish == whole.finish


def test_a_lost_round_is_passed_over_and_the_model_is_calibrated_without_the_site(photos, tmp_path):
    run = Run(tmp_path, photos, {"rounds": 3})
    run.on("release", 2, lambda: run.wire.kill("west")).go()
    assert [done.sites for done in run.history.rounds] == [list(SITES), [], ["north", "south"]]
    assert "before the sum was opened" in run.history.rounds[1].dropped["west"]
    assert run.finish.training["exact_scores"]
    assert run.finish.calibration.temperature == run.history.final.temperature


def test_a_round_does_not_win_because_a_hard_site_was_away(photos, tmp_path, monkeypatch):
    rows_of, scored = local.validation_rows, []

    def rows(network, data, *rest):
        """West's photos are hard, and the second round is a little worse for all."""
        found, is_west = rows_of(network, data, *rest), "west" in data.photos[0].path.parts
        scored.append(is_west)
        for row in found["grades"].values():
            local.confusion_and_score(row[None])[1][:] = 0.9 if is_west else 0.1 if len(scored) <= 3 else 0.2
        return found

    monkeypatch.setattr(local, "validation_rows", rows)
    run = Run(tmp_path, photos, {"rounds": 2})
    run.on("train", 2, lambda: run.wire.kill("west")).go()
    first, second = (metrics["val_score"] for metrics in run.history.metrics())
    assert second < first
    assert run.history.best_round == 1
    # West scored that round, so the others do not score it again without west.
    assert run.history.final == run.history.rounds[0].scores


def test_a_site_that_diverges_is_named_on_both_sides(photos, tmp_path, monkeypatch, caplog):
    weights_of, calls = local.weights_of, []

    def spoiled(network):
        calls.append(weights := weights_of(network))
        return weights | (
            {"backbone.conv_stem.weight": weights["backbone.conv_stem.weight"] * np.nan} if len(calls) == 1 else {}
        )

    monkeypatch.setattr(local, "weights_of", spoiled)
    done = Run(tmp_path, photos, {"rounds": 1}).go().history.rounds[0]
    assert (len(done.sites), list(done.dropped.values())) == (2, ["its result holds NaN or other impossible values"])
    assert "This site is left out of a sum: backbone.conv_stem.weight holds NaN" in caplog.text


def test_the_site_owns_its_split_and_a_least_count(photos, tmp_path):
    usual = Run(tmp_path / "a", photos, {"rounds": 1}).go().finish.training["photos_by_grade"]
    greedy = {"rounds": 1, "validation_share": 0.01, "test_share": 0, "seed": 5}
    assert Run(tmp_path / "b", photos, greedy).go().finish.training["photos_by_grade"] == usual
    few = Run(tmp_path / "c", photos | {"west": photos["west"][:20]}, {"rounds": 1}).go()
    assert not [1 for site, _, _, arrays in few.wire.received if site == "west" and "grades" in arrays]
    with pytest.raises(RetigradeError, match="--fewest-photos is 100"):
        site_data(photos["west"], tmp_path, 64, 100, False)


def test_every_task_federates_among_sites_with_different_labels(tmp_path):
    tables = {site: save_marked_set(tmp_path / "data" / site, 70, 100 * at) for at, site in enumerate(SITES)}
    held = {"north": [0, 1], "south": [0, 1, 2], "west": [0, 2]}  # grades with eye and oedema, masks, landmarks
    photos = {site: site_photos([tables[site][at] for at in held[site]], None)[0] for site in SITES}
    for at, photo in enumerate(photos["north"]):
        photo.findings["other_disease"] = at % 2 == 0
    settings = TINY_TASKS | {"rounds": 4, "local_epochs": 3}
    run = Run(tmp_path, photos, settings, recipe="default").go(export=True)
    manifest = load_model(tmp_path / "model").manifest
    assert set(manifest.outputs) == {"grade", "eye", "lesions", "landmarks"}
    assert "other_disease" in run.history.labels["north"]
    fed = {(site, name) for site, order, _, arrays in run.wire.received if isinstance(order, Upload) for name in arrays}
    assert {site for site, name in fed if name == "change.lesions"} == {"north", "south"}
    assert {site for site, name in fed if name == "metric.disc_error"} == {"south", "west"}
    assert not [name for _, name in fed if "other_disease" in name]
    metrics = manifest.training["validation"]
    assert metrics["hard_exudates_ap"] > 0.5
    assert metrics["disc_error"] < 0.06
    result = retigrade.Grader.load(tmp_path / "model", gate=False).grade(tmp_path / "data/west/5.png", explain=True)
    assert result.lesions["hard_exudates"].any()
    assert "hard_exudates_ap" in (tmp_path / "model.run/report.html").read_text()


def test_a_budget_covers_a_whole_run_and_then_stops_the_site(photos, tmp_path):
    def budgets():
        return {site: Budget.open(tmp_path / f"{site}.json", 8) for site in SITES[:2]}

    two = {site: photos[site] for site in SITES[:2]}
    run = Run(tmp_path / "a", two, {"rounds": 2}, budgets=budgets()).on("train", 2, kill).go()
    run.wire = Run(tmp_path / "restarted", two, {}, budgets=budgets()).wire
    run.go()
    account = budgets()["north"].account
    assert [steps > 1 for _, _, steps in account.spends] == [False, True, True, False]  # counts, two rounds, scores
    assert 7.9 < epsilon_of(account.spends, account.delta) <= 8
    sent = {name for *_, arrays in run.wire.received for name in arrays}
    assert sent == {"change.trunk", "statistics.trunk", "weight.trunk", "photos_by_grade", "noisy_confusion"}
    assert all(count != round(count) for count in run.history.photos_by_grade)
    first = unpack((tmp_path / "a/plan/first.safetensors").read_bytes())
    assert all(np.array_equal(first[name], run.weights[name]) for name in first if "running" in name)
    assert (run.finish.training["exact_scores"], run.finish.calibration.photos) == (False, 0)
    again = Run(tmp_path / "b", two, {"rounds": 2}, budgets=budgets())
    with pytest.raises(RetigradeError, match="its privacy budget is spent"):
        again.go()


@pytest.mark.parametrize(
    "change",
    [{"teacher": "/home"}, {"backbone": "hf-hub:someone/something"}, {"objective": "tokens"}, {"script": "x.py"}],
)
def test_a_recipe_cannot_reach_outside_a_site(change):
    values = load_recipe("fedddr").settings()
    assert not recipe_for_sites(values).network.pretrained
    with pytest.raises(RetigradeError):
        recipe_for_sites(values | change)
