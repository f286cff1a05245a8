"""ONNX Runtime as the engine on a CPU: exported once, checked against PyTorch, and kept."""

import io
import logging
import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from models.backbones.network import Backbone
from pipeline.decoding.views import View
from pipeline.features.engines import Engine, EngineOptions, Outputs, Pending, Reader, TorchEngine
from pipeline.features.fingerprints import fingerprint_fields
from pipeline.features.recipes import VERSION, folder_name
from pipeline.runtime.onnx import open_session
from pipeline.runtime.processes import cores
from pipeline.storage.checksums import damaged_files
from pipeline.storage.files import digest
from pipeline.storage.locks import locked
from pipeline.storage.outputs import Draft, Outcome, read_record

ENGINE_FILE = "network.onnx"
LEAST_COSINE = 0.9999  # of each layer with PyTorch's

log = logging.getLogger("reelcap")


@cache
def _threads(count: int, process: int) -> ThreadPoolExecutor:
    """The thread pool of a process's engines. A fork has none of its parent's threads."""
    return ThreadPoolExecutor(count, "onnx")


class OnnxEngine(Engine):
    """ONNX Runtime, with each core taking one sample at a time.

    So no core waits for another or spins while a decoder could work, a sample stays in its core's cache,
    and the results do not depend on the number of threads.
    """

    def __init__(self, name: str, network: Path | bytes) -> None:
        self.name, self.session = name, open_session(network)
        self.layers = [output.name for output in self.session.get_outputs()]

    def batch_size(self, view: View) -> int:
        return 4 * cores()

    def launch(self, samples: Sequence[np.ndarray], size: int, read: Reader) -> Pending:
        threads = _threads(cores(), os.getpid())
        running = [threads.submit(self.session.run, None, {"pixels": sample[None]}) for sample in samples]

        def collect() -> Outputs:
            by_layer = zip(
                self.layers, zip(*(sample.result() for sample in running), strict=True), strict=True
            )
            return read({layer: torch.from_numpy(np.concatenate(values)) for layer, values in by_layer})

        return collect


def export(network: nn.Module, example: Tensor, name: str, outputs: Sequence[str]) -> bytes:
    file = io.BytesIO()
    # Tracing takes a tenth of the time of the newer exporter, and these networks do not branch on their data.
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": [name], "output_names": list(outputs)}
        torch.onnx.export(network, (example,), file, dynamo=False, **names)  # type: ignore[arg-type]
    return file.getvalue()


def prepare(backbone: Backbone, shape: tuple[int, ...], folder: Path) -> Outcome:
    """Export the backbone and try it on other pixels than it was traced with. A refusal is recorded too."""
    traced, other = torch.randint(256, (2, 1, *shape), generator=torch.Generator().manual_seed(0)).byte()
    with torch.no_grad():
        expected = backbone(other)
    try:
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
    if not cosine >= LEAST_COSINE:
        return Outcome(f"its export has a cosine of only {cosine:.5f} with PyTorch")
    (folder / ENGINE_FILE).write_bytes(network)
    return Outcome(f"cosine {cosine:.7f} with PyTorch", {"cosine": cosine})


def choose_engine(
    backbone: Backbone, shape: tuple[int, ...], precision: str, options: EngineOptions
) -> Engine:
    """The engine for samples of this shape. It is never chosen by timing, so that results can be repeated."""
    is_wanted = options.engine == "onnx" or (options.engine == "auto" and backbone.network.is_faster_in_onnx)
    if not (is_wanted and backbone.mean.device.type == "cpu" and precision == "float32"):
        return TorchEngine(backbone, precision)
    name, libraries = backbone.card.name, [version(library) for library in ("torch", "timm", "onnxruntime")]
    card = fingerprint_fields(backbone.card)
    cache_key = {"card": card, "shape": shape, "libraries": libraries, "version": VERSION}
    folder = options.exports / f"{folder_name(name)}-{digest(cache_key)}"
    if not (record := read_record(folder)) or damaged_files(folder):
        with locked(folder):
            if not (record := read_record(folder)) or damaged_files(folder):
                draft = Draft(folder, resumable=False, rerun_token="")
                record = draft.publish("ExtractFeatures", cache_key, prepare(backbone, shape, draft.path))
    if ENGINE_FILE not in record.sizes:
        log.warning("%s runs in PyTorch, not ONNX Runtime: %s.", name, record.summary)
        return TorchEngine(backbone, precision)
    return OnnxEngine(name, folder / ENGINE_FILE)
