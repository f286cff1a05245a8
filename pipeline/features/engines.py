"""Engines, which run a backbone on batches of pixels. A batch is launched, and fetched later."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from models.backbones.network import Backbone
from pipeline.decoding.views import View
from pipeline.runtime.processes import reuse_freed_memory
from pipeline.settings.general import General

# A batch holds about this many pixels: on a CPU, four images of 224 x 224, since larger batches fall out
# of its cache and run slower.
BATCH_PIXELS = {"cpu": 4 * 224 * 224, "mps": 32 * 224 * 224, "cuda": 128 * 224 * 224}

Outputs = list[dict[str, Tensor]]  # There is one dictionary of a batch's outputs for each stream.
Reader = Callable[[dict[str, Tensor]], Outputs]  # A Reader selects these from the backbone's layers.
Pending = Callable[[], Outputs]  # A call waits until the outputs are in the host's memory.

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class EngineOptions:
    """How backbones are run."""

    engine: str = "auto"  # The other values are "onnx" and "torch".
    exports: Path | None = None  # This folder holds the ONNX exports, in place of the user's cache.
    batch_size: int = 0  # With 0, the engine chooses a size for its device.
    # Kernels are chosen by shape and round differently, so with padding features never depend on the batch.
    pad: bool = False

    @classmethod
    def for_stage(cls, settings: General) -> "EngineOptions":
        return cls(settings.engine, batch_size=settings.extraction_batch, pad=True)


class Engine:
    name: str  # This is the backbone's name.

    def batch_size(self, view: View) -> int:
        raise NotImplementedError

    def launch(self, samples: Sequence[np.ndarray], size: int, read: Reader) -> Pending:
        """Start a batch, which is padded to `size` if the engine's results depend on its shape."""
        raise NotImplementedError


class TorchEngine(Engine):
    """Runs a backbone in PyTorch. On CUDA, one batch is copied while another is computed."""

    def __init__(self, backbone: Backbone, precision: str = "float32") -> None:
        self.backbone, self.name = backbone, backbone.card.name
        self.device = backbone.mean.device
        reuse_freed_memory()
        if precision == "int8":  # Only ONNX Runtime has int8, so a more precise type replaces it.
            precision = "float16" if self.device.type == "cuda" else "float32"
        self.dtype = getattr(torch, precision)
        self.uploads = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        if self.device.type == "cpu" and self.dtype == torch.float16:
            log.warning(
                "Extraction runs on the CPU, where precision=float16 is usually several times slower than "
                "float32. Set precision=float32."
            )

    def batch_size(self, view: View) -> int:
        fitting = BATCH_PIXELS[self.device.type] // (view.clip_frames * view.crop[0] * view.crop[1])
        return max(fitting, self.backbone.network.least_batch)

    @torch.inference_mode()
    def launch(self, samples: Sequence[np.ndarray], size: int, read: Reader) -> Pending:
        is_cuda = self.uploads is not None
        pixels = torch.empty((size, *samples[0].shape), dtype=torch.uint8, pin_memory=is_cuda)
        np.stack(samples, out=pixels.numpy()[: len(samples)])
        pixels.numpy()[len(samples) :] = 0
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            layers = self.backbone(self.upload(pixels))
        outputs = [
            {name: values.to("cpu", non_blocking=is_cuda) for name, values in stream.items()}
            for stream in read(layers)
        ]
        arrival = torch.cuda.current_stream(self.device).record_event() if is_cuda else None

        def collect() -> Outputs:
            if arrival:
                arrival.synchronize()
            return outputs

        return collect

    def upload(self, pixels: Tensor) -> Tensor:
        """Copy the pixels to the device as bytes, using a separate stream on CUDA."""
        if self.uploads is None:
            return pixels.to(self.device)
        computing = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self.uploads):
            uploaded = pixels.to(self.device, non_blocking=True)
        computing.wait_stream(self.uploads)
        uploaded.record_stream(computing)
        return uploaded
