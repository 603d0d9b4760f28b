"""Run an exported network."""

import onnxruntime

from retigrade.grading.probabilities import Floats
from retigrade.photos.picture import Pixels


class Runtime:
    """Many threads may call it at once."""

    def __init__(self, graph: bytes) -> None:
        onnxruntime.disable_telemetry_events()  # for hosts that imported it before we set its variable
        options = onnxruntime.SessionOptions()
        # One photo on each core is faster than all cores on one photo, and gives the same sums on any number.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        available = onnxruntime.get_available_providers()
        providers = [name for name in ("CUDAExecutionProvider", "CPUExecutionProvider") if name in available]
        self._session = onnxruntime.InferenceSession(graph, options, providers=providers)
        self._input = self._session.get_inputs()[0].name
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, given: Pixels | Floats) -> dict[str, Floats]:
        values = self._session.run(None, {self._input: given[None]})
        return {name: value[0] for name, value in zip(self._outputs, values, strict=True)}
