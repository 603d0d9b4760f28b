"""How the controller tells who is there, against a stand-in for FLARE's engine."""

from contextlib import nullcontext
from queue import SimpleQueue
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.shareable import Shareable, make_reply

from retigrade.federation.flare import controller
from retigrade.federation.flare.job import ATTENDANCE_FILE, Attendance


@pytest.fixture
def job(tmp_path, monkeypatch):
    """One site's job. `answer` replies to a ping, and returns once the reply has been taken in."""
    pinged, replies, clock = SimpleQueue(), SimpleQueue(), SimpleNamespace(now=0.0)
    monkeypatch.setattr(controller, "_SECONDS_BETWEEN_PINGS", 0)
    monkeypatch.setattr(controller, "time", SimpleNamespace(monotonic=lambda: clock.now))
    engine = SimpleNamespace(
        get_clients=lambda: [SimpleNamespace(name="north")],
        new_context=nullcontext,
        send_aux_request=lambda *_, **__: pinged.put(1) or {"north": replies.get()},
    )
    context = Mock(
        **{"get_engine.return_value": engine, "get_workspace.return_value.get_root_dir.return_value": tmp_path}
    )
    sites = controller._FlareSites(Mock(), Mock(triggered=False), context)
    pinged.get(timeout=60)

    def answer(reply):
        replies.put(reply)
        pinged.get(timeout=60)
        return dict(sites.present())

    yield SimpleNamespace(sites=sites, answer=answer, clock=clock)
    sites.is_over = True
    replies.put(None)


def test_a_site_that_is_silent_for_90_s_is_away_until_it_answers(job):
    assert job.answer(Shareable({"progress": 0.5})) == {"north": 0.5}
    job.clock.now = 89
    assert job.answer(make_reply(ReturnCode.TIMEOUT)) == {"north": 0.5}
    job.clock.now = 91
    assert job.answer(make_reply(ReturnCode.TIMEOUT)) == {}
    assert job.answer(Shareable({"progress": 0.75})) == {"north": 0.75}


def test_a_site_that_died_is_away_at_once_and_gets_a_new_job_when_it_is_back(job, tmp_path):
    unreachable = make_reply(ReturnCode.COMMUNICATION_ERROR)
    assert job.answer(unreachable) == {"north": 0}  # its job is still starting
    job.answer(Shareable({"progress": 0.0}))
    assert job.answer(unreachable) == {}
    job.sites.admit_newcomers()
    (tmp_path / ATTENDANCE_FILE).write_text(Attendance(names=["north"], connected=["north"]).model_dump_json())
    with pytest.raises(controller._JobEnds):
        job.sites.admit_newcomers()
