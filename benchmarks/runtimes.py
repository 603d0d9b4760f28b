"""Other ways to run the built-in network: their speed, and what they do to validation grades."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import local
from types import SimpleNamespace

import retigrade  # noqa: F401 (it must come first, to turn off ONNX Runtime's telemetry)

# isort: split
import numpy as np
import onnxruntime
import openvino
from common import median_seconds, parser, report, seconds
from onnxruntime import quantization

from retigrade.datasets.load import load_data
from retigrade.evaluation.metrics import Outcomes, headline
from retigrade.grading.probabilities import choose_grade, softmax
from retigrade.grading.runtime import Runtime
from retigrade.models.folder import load_model
from retigrade.parallel import ordered_map, usable_cores
from retigrade.photos.prepare import prepare
from retigrade.photos.read import open_picture

#: Prepared photos -> their logits.
Network = Callable[[list[np.ndarray]], list[np.ndarray]]


def one_photo_a_core(graph: bytes) -> Network:
    runtime = Runtime(graph)
    return lambda photos: [outputs["logits"] for outputs in ordered_map(runtime, photos)]


def all_cores_on_a_photo(graph: bytes) -> Network:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(graph, options)
    return lambda photos: [session.run(["logits"], {"photo": photo[None]})[0][0] for photo in photos]


def with_openvino(graph: bytes, precision: str) -> Network:
    core, thread = openvino.Core(), local()
    settings = {"INFERENCE_PRECISION_HINT": precision, "NUM_STREAMS": usable_cores()}
    compiled = core.compile_model(core.read_model(graph), "CPU", settings)

    def logits(photo: np.ndarray) -> np.ndarray:
        if not hasattr(thread, "request"):
            thread.request = compiled.create_infer_request()
        return thread.request.infer([photo[None]])["logits"][0]

    return lambda photos: list(ordered_map(logits, photos))


def in_int8(graph: Path, photos: list[np.ndarray]) -> bytes:
    inputs = iter([{"photo": photo[None]} for photo in photos])
    with tempfile.TemporaryDirectory() as scratch:
        folded, quantised = Path(scratch, "folded.onnx"), Path(scratch, "int8.onnx")
        quantization.quant_pre_process(graph, folded, skip_symbolic_shape=True)
        quantization.quantize_static(
            folded,
            quantised,
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        return quantised.read_bytes()


def main() -> None:
    listed, model = load_data(parser(__doc__).parse_args().data / "all.csv").photos, load_model()
    validation, training = ([photo for photo in listed if photo.split == split] for split in ("val", "train"))
    photos, samples = (
        [prepare(open_picture(photo.path), model.manifest.size).pixels for photo in part]
        for part in (validation, training[::57])
    )
    graph = model.files["network.onnx"]
    loaders = {
        "one photo on each core": partial(one_photo_a_core, graph),
        "all cores on one photo": partial(all_cores_on_a_photo, graph),
        "static int8": partial(one_photo_a_core, in_int8(model.folder / "network.onnx", samples)),
        "OpenVINO, float32": partial(with_openvino, graph, "f32"),
        "OpenVINO, bfloat16": partial(with_openvino, graph, "bf16"),
    }
    networks = {name: load() for name, load in loaders.items()}
    times = median_seconds({name: partial(network, photos[:100]) for name, network in networks.items()})
    truth, figures, usual = np.array([photo.grade for photo in validation]), {}, None
    for name, network in networks.items():
        chances = softmax(np.array(network(photos)), model.manifest.calibration.temperature)
        grades = choose_grade(chances, model.manifest.grade_rule)
        usual = grades if usual is None else usual
        figures |= {
            f"{name}: photos a second": 100 / times[name],
            f"{name}: seconds to load": seconds(loaders[name]),
            f"{name}: kappa": headline(Outcomes.all_graded(truth, grades, chances))["kappa"],
            f"{name}: grades changed": int((grades != usual).sum()),
        }
    report(figures)


if __name__ == "__main__":
    main()
