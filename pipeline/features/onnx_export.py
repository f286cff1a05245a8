"""Exports a network to ONNX, in float32 or int8, and checks the export against PyTorch."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from models.backbones.calibration import generated_samples
from models.backbones.network import Backbone
from pipeline.features.backbone_export import ENGINE_FILE
from pipeline.features.export_cache import ExportError
from pipeline.features.onnx_engine import OnnxEngine
from pipeline.runtime.onnx import open_session
from pipeline.storage.outputs import Outcome

# Each output of an export must have at least this cosine similarity with PyTorch's float32 output.
LEAST_COSINE = {"float32": 0.9999, "int8": 0.95}
CALIBRATION_BYTES, MAX_CALIBRATION_SAMPLES = 8 * 224 * 224 * 3, 32


@contextmanager
def as_export_error() -> Iterator[None]:
    """Turn any error but an OSError into an ExportError that gives the root cause.

    PyTorch and ONNX Runtime raise the same types for a lack of memory as for an unsupported network.
    """
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ExportError(str(cause).strip().partition("\n")[0][:200] or type(cause).__name__) from error


def export(network: nn.Module, example: Tensor, input_name: str, outputs: Sequence[str]) -> Any:
    """Return the network as an ONNXProgram that takes inputs of the example's shape."""
    with warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            network, (example,), input_names=[input_name], output_names=outputs, verbose=False
        )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # The metadata holds stack traces, with this machine's paths.
        if _is_global_pooling(node):  # ONNX Runtime pools in its own memory layout, but copies for a mean.
            node.op_type = "GlobalAveragePool"
            node.resize_inputs(1)
            node.attributes.clear()
    return program


def _is_global_pooling(node: Any) -> bool:
    """Return whether the node is the mean that the exporter writes for adaptive pooling to one cell."""
    if node.op_type != "ReduceMean" or len(node.inputs) < 2 or not node.attributes.get_int("keepdims", 1):
        return False
    maps, axes = node.inputs
    return (
        len(maps.shape or ()) == 4 and bool(axes.const_value) and list(axes.const_value.numpy()) == [-1, -2]
    )


def least_cosine(pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
    """Return the lowest cosine similarity of any pair of tensors, or NaN if a value is not finite."""
    vectors = ([tensor.flatten().double() for tensor in pair] for pair in pairs)
    return float(torch.stack([torch.cosine_similarity(a, b, dim=0, eps=1e-30) for a, b in vectors]).min())


def quantise(backbone: Backbone, shape: tuple[int, ...]) -> None:
    count = min(max(CALIBRATION_BYTES // math.prod(shape), 1), MAX_CALIBRATION_SAMPLES)
    samples, threads = generated_samples(count, shape), torch.get_num_threads()
    torch.set_num_threads(1)  # Sums round differently with more threads, and int8 would magnify that.
    try:
        backbone.network.quantise(lambda: backbone(samples))
    finally:
        torch.set_num_threads(threads)


@torch.no_grad()
def write_export(backbone: Backbone, shape: tuple[int, ...], precision: str, folder: Path) -> Outcome:
    """Export the backbone into the folder. The outcome has details only if the export agrees with PyTorch.

    With int8, the backbone is quantised in place.
    """
    example, test_sample = generated_samples(2, shape, first_seed=10**6)[:, None]
    expected = backbone(test_sample)
    with as_export_error():
        if precision == "int8":
            quantise(backbone, shape)
        # ONNX Runtime maps external weights into memory, which opens a session in half the time.
        export(backbone, example, "pixels", backbone.spec.layers).save(
            folder / ENGINE_FILE, external_data=True
        )
        engine = OnnxEngine(backbone.card.name, open_session(folder / ENGINE_FILE))
        [actual] = engine.launch(list(test_sample.numpy()), 1, lambda layers: [layers])()
        cosine = least_cosine((actual[layer], values) for layer, values in expected.items())
    if cosine >= LEAST_COSINE[precision]:
        return Outcome(f"cosine {cosine:.7f} with PyTorch", {"cosine": cosine})
    return Outcome(f"its export has a cosine of only {cosine:.5f} with PyTorch")
