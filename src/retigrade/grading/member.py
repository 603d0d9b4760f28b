"""One network of a model, ready to run."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from retigrade.errors import ModelError
from retigrade.grading.probabilities import STRONG_EVIDENCE, Floats, disease_map, softmax
from retigrade.grading.runtime import Runtime
from retigrade.models.folder import Model
from retigrade.models.manifest import HEAT_FILE, NETWORK_FILE
from retigrade.photos.picture import Pixels

Outputs = dict[str, Floats]


class Member:
    """A model's graphs. Many threads may use it at once."""

    def __init__(self, model: Model, with_gate: bool) -> None:
        self.model, self.size = model, model.manifest.size
        files = {NETWORK_FILE, model.manifest.gate.file if with_gate else NETWORK_FILE}
        self._graphs: dict[str, Runtime] = {name: Runtime(model.files[name]) for name in files}

    def run(self, pixels: Pixels, graph: str = NETWORK_FILE) -> Outputs:
        """The graph's outputs for a prepared photo. Raises ModelError if any is not a number."""
        outputs = self._graphs[graph](pixels)
        if not all(np.isfinite(output).all() for output in outputs.values()):
            raise ModelError(f"{self.model.folder}: {graph} gave values that are not numbers")
        return outputs

    def probabilities(self, outputs: Outputs) -> Floats:
        """Of each grade, calibrated."""
        return softmax(outputs["logits"], self.model.manifest.calibration.temperature)

    def embedding(self, outputs: Outputs) -> Floats:
        """The pooled features that the heads read. Raises ModelError if the graph does not give them."""
        if "embedding" not in outputs:
            raise ModelError(f"{self.model.folder} gives no embedding, as it was trained before release 0.4")
        return outputs["embedding"]

    def maps(self, outputs: Outputs) -> tuple[Floats, NDArray[np.float32]] | None:
        """Each grade's Grad-CAM before its ReLU, and the heat map; None if the network has neither."""
        if "class_maps" in outputs:
            return outputs["class_maps"], disease_map(outputs["class_maps"], outputs["logits"])
        if HEAT_FILE not in self.model.files:
            return None
        class_maps = self._heat_graph(outputs["tokens"])["class_maps"]
        heat = disease_map(class_maps, outputs["logits"])
        # A transformer's Grad-CAM says where, but not how much: the chance of disease gives it a strength.
        strength = STRONG_EVIDENCE * (1 - self.probabilities(outputs)[0]) / max(float(heat.max()), 1e-30)
        return class_maps, np.asarray(heat * strength, np.float32)

    @cached_property
    def _heat_graph(self) -> Runtime:
        return Runtime(self.model.files[HEAT_FILE])
