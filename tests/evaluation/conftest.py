import pytest

from retigrade.evaluation import summary


@pytest.fixture(autouse=True)
def few_resamples(request, monkeypatch):
    """Only test_metrics is about the intervals."""
    if request.path.name != "test_metrics.py":
        monkeypatch.setattr(summary, "RESAMPLES", 20)
