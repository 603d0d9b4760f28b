"""Grade diabetic retinopathy from fundus photographs. For research; not a cleared medical device."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# ONNX Runtime reports to its maker unless this is set before it starts.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from retigrade.datasets.audit import check
    from retigrade.datasets.records import TableOptions
    from retigrade.errors import RetigradeError
    from retigrade.evaluation.compare import compare
    from retigrade.evaluation.ensembling import ensemble
    from retigrade.evaluation.evaluate import evaluate
    from retigrade.evaluation.recalibrate import calibrate
    from retigrade.federation.simulation import simulate
    from retigrade.screening.grader import Grader
    from retigrade.screening.result import Result
    from retigrade.training.run import train

__all__ = [
    "Grader",
    "Result",
    "RetigradeError",
    "TableOptions",
    "calibrate",
    "check",
    "compare",
    "ensemble",
    "evaluate",
    "simulate",
    "train",
]

# Imported on first use, so that each job loads only the libraries that it needs.
_HOMES = {
    "Grader": "screening.grader",
    "Result": "screening.result",
    "RetigradeError": "errors",
    "TableOptions": "datasets.records",
    "calibrate": "evaluation.recalibrate",
    "check": "datasets.audit",
    "compare": "evaluation.compare",
    "ensemble": "evaluation.ensembling",
    "evaluate": "evaluation.evaluate",
    "simulate": "federation.simulation",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'retigrade' has no attribute {name!r}")
    return getattr(import_module(f"retigrade.{_HOMES[name]}"), name)
