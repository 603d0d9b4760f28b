"""Secure aggregation and its faults, in one process."""

import json
from dataclasses import replace
from datetime import datetime
from itertools import combinations

import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from federated_samples import CHANGE, SITES, Numbers, Wire, credentials, sum_round

from retigrade.federation.masking import add_mask, to_floats, to_integers
from retigrade.federation.protocol import Release, Seed, Upload
from retigrade.federation.summation import NoQuorumError

ROUNDING = 2**-24


@pytest.fixture
def workers():
    return {site: Numbers(seed, photos=200 + 100 * seed) for seed, site in enumerate(SITES)}


@pytest.fixture
def wire(workers, tmp_path):
    return Wire(workers, tmp_path)


def best_view(wire, sites, upload):
    """Those sites' uploads for one order, added up, less every mask whose seed the coordinator ever got."""
    total = np.zeros(5000, np.int32)
    for site, order, answer, arrays in wire.received:
        if site in sites and order == upload and arrays:
            total += arrays[CHANGE]
        if site in sites and isinstance(answer, Seed) and order.upload == upload.digest:
            add_mask(total, bytes.fromhex(answer.seed), CHANGE, -1)
    return to_floats(total)


def readable_groups(wire, workers):
    """Every set of sites whose sum the coordinator could work out from all that it received."""
    uploads = {order.digest: order for _, order, _, _ in wire.received if isinstance(order, Upload)}
    groups = [group for size in (1, 2, 3) for group in combinations(SITES, size)]
    return {
        group
        for upload in uploads.values()
        for group in groups
        if np.allclose(best_view(wire, group, upload), sum(workers[site].change for site in group), atol=1e-6)
    }


def test_the_masked_sum_is_the_plain_one_to_rounding(wire, workers, tmp_path):
    masked, _ = sum_round(wire)
    plain, _ = sum_round(Wire(workers, tmp_path / "plain", allow_unmasked=True), masked=False)
    assert np.array_equal(masked.terms[CHANGE], plain.terms[CHANGE])
    assert masked.terms[CHANGE] == pytest.approx(sum(w.change for w in workers.values()), abs=2 * ROUNDING)
    assert masked.terms["photos"] == [900]


def test_what_the_coordinator_receives_is_uncorrelated_with_an_update(wire, workers):
    sum_round(wire)
    for site, order, _, arrays in wire.received:
        if isinstance(order, Upload):
            for seen in (arrays[CHANGE], best_view(wire, [site], order)):
                # 5,000 independent pairs give a deviation of 0.014.
                assert abs(np.corrcoef(seen, workers[site].change)[0, 1]) < 0.085
            assert arrays[CHANGE].std() == pytest.approx(2**32 / 12**0.5, rel=0.05)
            assert abs(arrays["photos"][0]) > 2**34
    assert readable_groups(wire, workers) == {SITES}


@pytest.mark.parametrize("victim", SITES)
@pytest.mark.parametrize("has_answered", [False, True])
@pytest.mark.parametrize("step", ["train", "upload", "release"])
def test_a_site_killed_at_any_step_costs_at_most_that_round(wire, workers, step, has_answered, victim):
    wire.on_order = lambda *now: (now[0], now[1].kind, now[2]) == (victim, step, has_answered) and wire.kill(victim)
    others = [site for site in SITES if site != victim]
    total, _ = sum_round(wire)
    if step == "release":
        assert total.terms == {}
    else:
        assert total.terms[CHANGE] == pytest.approx(sum(workers[site].change for site in others), abs=2 * ROUNDING)
    assert [workers[site].times for site in others] == [1, 1]

    # The coordinator restarts and repeats the round: without the site, and with it. Every site restarts too.
    wire.on_order = lambda *_: None
    for group in (others, SITES):
        for site in group:
            wire.start(site)
        sum_round(wire)
    assert len(readable_groups(wire, workers)) == 1
    assert len(readable_groups(wire, workers).pop()) >= 2
    assert sum_round(wire, number=2)[0].sites == list(SITES)


def test_a_site_that_restarts_between_steps_is_left_out(wire):
    wire.on_order = lambda site, order, done: (site, order.kind, done) == ("west", "train", True) and wire.start(site)
    total, dropped = sum_round(wire)
    assert (total.sites, dropped) == (["north", "south"], {"west": "it was restarted"})


def test_two_counts_do_not_give_away_the_site_that_left(tmp_path):
    differences = []
    for trial in range(8):
        wire = Wire({site: Numbers(0, photos=2000) for site in SITES}, tmp_path / str(trial))
        everyone = sum_round(wire)[0].terms["photos"][0]
        wire.kill("west")
        two = {sum_round(wire, number)[0].terms["photos"][0] for number in (2, 3)}
        assert len(two) == 1  # so that more rounds tell no more
        differences.append(everyone - two.pop())
    assert np.mean(differences) == pytest.approx(2000, abs=100)
    assert np.std(differences) > 5


def test_a_term_that_one_site_feeds_stays_there(tmp_path):
    workers = {"north": Numbers(0, own=[7], both=[1]), "south": Numbers(1, both=[2]), "west": Numbers(2)}
    total, _ = sum_round(wire := Wire(workers, tmp_path), lengths={"own": 1, "both": 1})
    assert (total.terms.keys(), total.terms["both"]) == ({CHANGE, "photos", "both"}, [3])
    assert not [arrays for *_, arrays in wire.received if "own" in arrays]


def test_a_site_that_is_alone_sends_nothing(wire):
    offer = sum_round(wire, wanted=1, needed=1)[0].offers[0]
    assert wire.sites["north"].answer(Upload(offers=[offer]).model_dump_json())[1].rstrip().endswith(b"{}")


def test_a_site_refuses_to_send_unmasked(wire):
    with pytest.raises(NoQuorumError, match="its operator does not allow unmasked results"):
        sum_round(wire, masked=False)
    assert "--allow-unmasked" in wire.sites["north"].failure
    assert {answer.kind for _, _, answer, _ in wire.received} == {"refusal"}


@pytest.mark.parametrize("kind", ["the coordinator's", "foreign", "another key", "another site's", "twice"])
def test_a_site_masks_only_with_keys_that_its_peers_signed(wire, kind):
    own, real, _ = sum_round(wire)[0].offers

    def signed_by(signer):
        return signer.offer(own.work, own.terms, [], X25519PrivateKey.generate())

    peer = {
        "the coordinator's": signed_by(credentials()["server"]),
        "foreign": signed_by(credentials("theirs")["south"]),
        "another key": real.model_copy(update={"key": own.key}),
        "another site's": real.model_copy(update={"site": "east"}),
        "twice": own,
    }[kind]
    text, payload = wire.sites["north"].answer(Upload(offers=[own, peer]).model_dump_json())
    assert (json.loads(text), payload) == ({"kind": "refusal", "cause": "failed"}, b"")
    assert "the coordinator sent a key" in wire.sites["north"].failure


@pytest.mark.parametrize("role", [None, "project_admin"])
def test_an_administrators_certificate_is_no_sites(role):
    site = credentials()["north"]
    names = {x509.NameOID.COMMON_NAME: "south"} | ({x509.NameOID.UNSTRUCTURED_NAME: role} if role else {})
    subject, day = x509.Name([x509.NameAttribute(*name) for name in names.items()]), datetime(2026, 1, 1)
    unsigned = x509.CertificateBuilder(site.certificate.subject, subject, site.key.public_key(), 1, day, day)
    # A site's key stands in for the authority's, which `init` throws away.
    peer = replace(site, certificate=unsigned.sign(site.key, hashes.SHA256()), authority=site.certificate)
    assert peer.is_genuine(peer.offer("0" * 64, {}, [], X25519PrivateKey.generate())) == (role is None)


def test_no_mask_is_used_twice():
    """Two terms under one mask would give away their difference."""
    first, second = np.zeros((2, 1000), np.int32)
    add_mask(first, bytes(range(32)), "counts")
    add_mask(second, bytes(range(32)), "scores")
    assert not (first == second).any()


def test_a_seed_is_released_only_for_the_upload_that_was_made(wire):
    sum_round(wire)
    assert "forgotten" in wire.sites["north"].answer(Release(upload="0" * 64).model_dump_json())[0]


def test_a_site_refuses_any_other_order(wire):
    text, _ = wire.sites["north"].answer(json.dumps({"kind": "shell", "command": "true"}))
    assert json.loads(text) == {"kind": "refusal", "cause": "failed"}
    assert "refused an order" in wire.sites["north"].failure


def test_an_errors_text_stays_at_the_site(wire, workers):
    def fail(*_):
        raise OSError("cannot read Jane Doe.jpg")

    workers["west"].contribute = fail
    total, dropped = sum_round(wire)
    assert total.sites == ["north", "south"]
    assert "Jane" in wire.sites["west"].failure
    assert "Jane" not in repr((wire.received, dropped))


@pytest.mark.parametrize(
    ("spoil", "cause"), [(lambda change: change * np.nan, "NaN"), (lambda change: change[:1], "wrong shape")]
)
def test_a_bad_update_is_dropped_and_named(wire, workers, spoil, cause):
    workers["south"].change = spoil(workers["south"].change)
    total, dropped = sum_round(wire)
    assert total.terms[CHANGE] == pytest.approx(workers["north"].change + workers["west"].change, abs=2 * ROUNDING)
    assert cause in dropped["south"]
    with pytest.raises(NoQuorumError, match=f"fewer than 3 sites.*south: .*{cause}"):
        sum_round(wire, number=2, needed=3)


def test_only_the_chosen_sites_take_part_and_another_steps_in_for_one_that_hangs(wire):
    assert sum_round(wire, wanted=2)[0].sites == ["north", "south"]
    wire.silent = {"north"}
    total, dropped = sum_round(wire, number=2, wanted=2, timeout=1.5)
    assert (total.sites, dropped) == (["south", "west"], {"north": "it gave no answer in 1.5 s"})


def test_with_no_quorum_the_coordinator_waits_and_says_for_what(wire, monkeypatch, caplog):
    monkeypatch.setattr("retigrade.progress._SECONDS_BETWEEN_LINES", 0)
    caplog.set_level("INFO", "retigrade")
    wire.kill("south"), wire.kill("west")

    def return_when_missed():
        if "north done, south away, west away; waiting for 2 answers" in caplog.text:
            wire.start("west")
            wire.sites["west"]._holds = wire.sites["north"]._holds

    wire.admit_newcomers = return_when_missed
    assert sum_round(wire)[0].sites == ["north", "west"]


def test_all_that_leaves_is_recorded_first(wire, tmp_path):
    sum_round(wire)
    lines = [json.loads(line) for line in (tmp_path / "north/sent.jsonl").read_text().splitlines()]
    assert [line["kind"] for line in lines] == ["offer", "uploaded", "seed"]
    assert (lines[1]["masked"], lines[1]["summed_with"]) == (True, list(SITES))


def test_a_sum_never_overflows_unnoticed():
    largest = np.float32([1.27, -1.27])
    assert to_floats(to_integers(CHANGE, largest, 100) * np.int32(100)) == pytest.approx([127, -127])
    with pytest.raises(OverflowError):
        to_integers(CHANGE, largest * 1.01, 100)
