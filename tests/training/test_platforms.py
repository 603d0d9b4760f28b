"""Machines that the tests do not run on, simulated."""

from pathlib import Path

import pytest
import torch

from retigrade.training.hardware import choose_device
from retigrade.training.history import save_history


@pytest.mark.parametrize(
    ("gpu", "environment", "device"),
    [
        ((7, 5), {}, "cuda"),
        ((12, 0), {"WORLD_SIZE": "4"}, "cuda"),
        ((6, 1), {}, "cpu"),
        ((9, 0), {"ACCELERATE_USE_CPU": "1"}, "cpu"),
        ("apple", {}, "mps"),
        ("apple", {"WORLD_SIZE": "2"}, "cpu"),
    ],
)
def test_the_device_is_one_that_can_train(monkeypatch, gpu, environment, device):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: gpu == "apple")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu != "apple")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: gpu)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_100", "compute_120"])
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert choose_device() == device


def test_a_log_that_a_spreadsheet_holds_open_does_not_stop_training(tmp_path, monkeypatch, caplog):
    def refuse(partial, path):
        raise PermissionError(13, "Access is denied", str(partial), None, str(path))

    monkeypatch.setattr(Path, "replace", refuse)
    save_history([{"epoch": 1, "train_loss": 1, "val_loss": 1}], 1, tmp_path)
    assert "metrics.csv is not up to date" in caplog.text
    assert not list(tmp_path.iterdir())
