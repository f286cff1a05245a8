"""A backbone's export to ONNX, in float32 or int8, and its check against PyTorch."""

import io
import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from models.backbones.calibration import generated_samples
from models.backbones.network import Backbone
from pipeline.features.onnx_engine import OnnxEngine
from pipeline.storage.outputs import Outcome

ENGINE_FILE, WEIGHTS_FILE = "network.onnx", "weights.bin"
LEAST_COSINE = {"float32": 0.9999, "int8": 0.95}  # of each layer with PyTorch's float32
CALIBRATION_BYTES, MAX_CALIBRATION_SAMPLES = 8 * 224 * 224 * 3, 32


def export(network: nn.Module, example: Tensor, name: str, outputs: Sequence[str]) -> bytes:
    file = io.BytesIO()
    # Tracing takes a tenth of the time of the newer exporter, and these networks do not branch on their data.
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": [name], "output_names": list(outputs)}
        torch.onnx.export(network, (example,), file, dynamo=False, **names)  # type: ignore[arg-type]
    return file.getvalue()


def quantise(backbone: Backbone, shape: tuple[int, ...]) -> None:
    count = min(max(CALIBRATION_BYTES // math.prod(shape), 1), MAX_CALIBRATION_SAMPLES)
    samples, threads = generated_samples(count, shape), torch.get_num_threads()
    torch.set_num_threads(1)  # sums round differently with more, and int8 would magnify that
    try:
        backbone.network.quantise(lambda: backbone(samples))
    finally:
        torch.set_num_threads(threads)


@torch.no_grad()
def write_export(backbone: Backbone, shape: tuple[int, ...], precision: str, folder: Path) -> Outcome:
    """Export the backbone, which int8 changes, and try it on other pixels. A refusal is recorded too."""
    traced, other = generated_samples(2, shape, first_seed=10**6)[:, None]
    expected = backbone(other)
    try:
        if precision == "int8":
            quantise(backbone, shape)
        network = export(backbone, traced, "pixels", backbone.spec.layers)
        [found] = OnnxEngine("", network).launch(list(other.numpy()), 1, lambda layers: [layers])()
        pairs = (
            (found[layer].flatten().double(), values.flatten().double()) for layer, values in expected.items()
        )
        cosine = float(
            torch.stack([torch.cosine_similarity(*pair, dim=0, eps=1e-30) for pair in pairs]).min()
        )
    except MemoryError:
        raise  # that says nothing of the network
    except Exception as error:  # the exporter and the runtime have many kinds
        return Outcome(f"it does not export ({str(error).strip().partition(chr(10))[0][:200]})")
    if not cosine >= LEAST_COSINE[precision]:
        return Outcome(f"its export has a cosine of only {cosine:.5f} with PyTorch")
    import onnx  # only here, since opening an export does not need it

    # Weights in a file of their own are mapped, which opens a session in half the time.
    apart = {"save_as_external_data": True, "location": WEIGHTS_FILE, "convert_attribute": True}
    onnx.save_model(onnx.load_model_from_string(network), folder / ENGINE_FILE, **apart)  # type: ignore[arg-type]
    return Outcome(f"cosine {cosine:.7f} with PyTorch", {"cosine": cosine})
