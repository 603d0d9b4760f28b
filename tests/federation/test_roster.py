import json
import threading

import pytest

from retigrade.federation.messages import Ask, Receipt, Train
from retigrade.federation.roster import Job, NoQuorumError, Roster


def collect(wanted, needed, silent=(), bad=()):
    """One job among four sites, of which some never answer and some answer badly."""
    roster, over = Roster("abcd"), threading.Event()
    order = Train(job="1", recipe={}, weights="", round=1)
    job = Job("Round 1", order, b"", lambda _, weights: "it is bad" if weights else None)

    def site(name):
        while not over.wait(0.01):
            if (
                json.loads(roster.reply_to(name, (Ask(job="0").model_dump_json(), b""))[0])["job"]
                and name not in silent
            ):
                roster.reply_to(name, (Receipt(job="1").model_dump_json(), b"x" if name in bad else b""))

    for name in "abcd":
        threading.Thread(target=site, args=(name,), daemon=True).start()
    try:
        roster.gather(4, 0)
        roster.collect(job, "dcba", wanted, needed, timeout=1 if silent else 60)
    finally:
        over.set()
    return job


def test_only_the_chosen_sites_take_part():
    assert sorted(collect(wanted=2, needed=2).answers) == ["c", "d"]


def test_another_site_steps_in_for_one_that_hangs():
    job = collect(wanted=2, needed=2, silent="d")
    assert (sorted(job.answers), job.dropped) == (["b", "c"], {"d": "it gave no answer in 1 s"})


def test_a_quorum_that_cannot_be_reached_is_an_error():
    with pytest.raises(NoQuorumError, match=r"fewer than 3 sites.*a: it is bad"):
        collect(wanted=4, needed=3, bad="ab")
