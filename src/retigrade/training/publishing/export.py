"""A trained network -> the files of a model folder."""

import logging
import warnings
from contextlib import ExitStack
from typing import Any

import numpy as np
import onnx
import safetensors.torch
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from retigrade.errors import RetigradeError
from retigrade.grading.probabilities import softmax
from retigrade.grading.runtime import Runtime
from retigrade.models.manifest import HEAT_FILE, NETWORK_FILE
from retigrade.models.tasks import TASKS
from retigrade.photos.picture import Pixels
from retigrade.training.hardware import unfuse_attention
from retigrade.training.networks.heads import oedema_by_definition
from retigrade.training.networks.network import Network, as_batch
from retigrade.training.networks.quality_head import QualityHead, quality_features
from retigrade.training.publishing.token_maps import last_block, token_maps

_LARGEST_PROBABILITY_GAP = 0.02
_SMALLEST_HALVED = 512


class Deployed(nn.Module):
    """What grading runs: a prepared photo -> logits, an embedding and, if any, quality and a heat map's makings."""

    def __init__(self, network: Network, quality: QualityHead | None, sample: Pixels) -> None:
        super().__init__()
        self.network, self.quality = network.eval(), quality
        self.has_class_maps = _has_pooled_linear_head(network, sample)
        self.eval()

    def forward(self, photo: Tensor) -> dict[str, Tensor]:
        photos, network = as_batch(photo), self.network
        outputs: dict[str, Tensor] = {}
        with ExitStack() as hooks:
            if block := last_block(network):
                hooks.enter_context(block.register_forward_pre_hook(lambda _, inputs: outputs.update(tokens=inputs[0])))
            features, stages = network.trunk(photos)
        if self.quality:
            outputs["quality"] = self.quality(quality_features(photos, stages))
        answers = network.outputs(features, stages)
        if network.heads and network.heads.macula_to_oedema:
            answers["oedema"] = oedema_by_definition(answers)
        outputs |= {TASKS[name].tensor: logits for name, logits in answers.items()}
        outputs["embedding"] = network.backbone.forward_head(features, pre_logits=True)
        if self.has_class_maps:
            outputs["class_maps"] = _class_maps(network.backbone, features)
        return outputs


def _class_maps(backbone: Any, features: Tensor) -> Tensor:
    head = backbone.get_classifier()
    return functional.conv2d(features, head.weight.view(len(head.weight), -1, 1, 1))


@torch.no_grad()
def _has_pooled_linear_head(network: Network, sample: Pixels) -> bool:
    """Only then is a class activation map the same as Grad-CAM."""
    backbone = network.backbone
    features = backbone.forward_features(network.normalised(as_batch(torch.tensor(sample[None]))))
    head = backbone.get_classifier()
    if features.ndim != 4 or not isinstance(head, nn.Linear | nn.Conv2d) or head.weight.shape[1] != features.shape[1]:
        return False
    pooled = _class_maps(backbone, features).mean((2, 3)) + (0 if head.bias is None else head.bias)
    return torch.allclose(pooled, backbone.forward_head(features), rtol=1e-3, atol=1e-4)


def export_graphs(network: Network, quality: QualityHead | None, samples: Pixels) -> dict[str, bytes]:
    """ONNX graphs by file name. Raises RetigradeError if they disagree with PyTorch on `samples`."""
    unfuse_attention(network)  # the fused form has no gradient that can be traced
    deployed = Deployed(network, quality, samples[0])
    photo = torch.tensor(samples[:1])
    with torch.no_grad():
        expected = [deployed(torch.tensor(sample[None])) for sample in samples]
    graphs = {
        NETWORK_FILE: _smallest_faithful(_trace(deployed, {"photo": photo}, list(expected[0])), samples, expected)
    }
    if (tokens := expected[0].get("tokens")) is not None:
        maps = _trace(token_maps(network, as_batch(photo), tokens), {"tokens": tokens}, ["class_maps"])
        graphs[HEAT_FILE] = _halved(maps).SerializeToString()
    return graphs


def _smallest_faithful(graph: onnx.ModelProto, samples: Pixels, expected: list[dict[str, Tensor]]) -> bytes:
    """In half-precision storage, where that still agrees with PyTorch."""
    for halve in (True, False):
        contents: bytes = (_halved(graph) if halve else graph).SerializeToString()
        runtime = Runtime(contents)
        gap = np.max([_gap(runtime(sample), outputs) for sample, outputs in zip(samples, expected, strict=True)])
        if gap <= _LARGEST_PROBABILITY_GAP:
            return contents
    raise RetigradeError(
        f"the exported network's probabilities differ from PyTorch's by {gap:.3f}; no model was written"
    )


def gate_only(contents: bytes) -> bytes:
    """The part of a graph that judges quality."""
    extracted: bytes = (
        onnx.utils.Extractor(onnx.load_from_string(contents)).extract_model(["photo"], ["quality"]).SerializeToString()
    )
    return extracted


def export_weights(network: Network) -> bytes:
    """Matrices in half precision; batch norm's variances would not fit it."""
    tensors = network.state_dict()
    return safetensors.torch.save({name: (t.half() if t.ndim > 1 else t).contiguous() for name, t in tensors.items()})


def _gap(found: dict[str, Any], expected: dict[str, Tensor]) -> float:
    gaps = [softmax(found["logits"]) - softmax(expected["logits"][0].numpy())]
    if "quality" in expected:
        gaps.append(found["quality"] - expected["quality"][0].numpy())
    return float(np.abs(np.concatenate(gaps)).max())


def _trace(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str]) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    # The exporter notes source paths, and so the user's name, all over the graph.
    parts: list[Any] = [model, graph, *graph.node, *graph.initializer, *graph.input, *graph.output, *graph.value_info]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return model


def _halved(model: onnx.ModelProto) -> onnx.ModelProto:
    """Store weights as float16 behind casts, which ONNX Runtime folds as it loads."""
    halved = onnx.ModelProto()
    halved.CopyFrom(model)
    casts = []
    for tensor in halved.graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.ndim > 1 and values.size >= _SMALLEST_HALVED:
            casts.append(helper.make_node("Cast", [f"{tensor.name}.half"], [tensor.name], to=onnx.TensorProto.FLOAT))
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{tensor.name}.half"))
    halved.graph.ClearField("node")
    halved.graph.node.extend([*casts, *model.graph.node])
    return halved
