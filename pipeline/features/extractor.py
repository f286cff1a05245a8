"""One backbone turning decoded samples into rows of features, in batches that span videos."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.backbones.network import Backbone
from models.captioners.spec import Stream
from pipeline.decoding.views import Samples, View
from pipeline.errors import PipelineError
from pipeline.features.store import Row

# A batch holds about this many pixels: on a CPU, four images of 224 x 224, since larger batches fall out
# of its cache and run slower.
BATCH_PIXELS = {"cpu": 4 * 224 * 224, "mps": 32 * 224 * 224, "cuda": 128 * 224 * 224}


def read_layer(outputs: dict[str, Tensor], stream: Stream) -> dict[str, Tensor]:
    """What a stream keeps of a backbone's outputs, for each sample of a batch."""
    if stream.layer == "regions":
        best = slice(stream.parts or None)
        return {
            "features": outputs["regions"][:, best],
            "boxes": outputs["boxes"][:, best],
            "mask": outputs["scores"][:, best] > 0,
        }
    values = outputs[stream.layer]
    if values.ndim == 4:  # (sample, row, column, feature)
        if stream.parts:
            values = functional.adaptive_avg_pool2d(values.permute(0, 3, 1, 2), stream.parts).permute(
                0, 2, 3, 1
            )
        values = values.flatten(1, 2)  # (sample, cell, feature)
    is_bulky = values.ndim == 3 or stream.layer == "pixels"
    largest = torch.finfo(torch.float16).max
    return {"features": values.clamp(-largest, largest).half() if is_bulky else values}


def as_row(samples: Sequence[Row], times: np.ndarray) -> Row:
    """One item's row, from the outputs for its real samples."""
    if "boxes" in samples[0]:  # a detector sees one frame, whose regions take the place of samples
        return {**samples[0], "times": times}
    real = np.stack([sample["features"] for sample in samples])
    features = np.zeros((len(times), *real.shape[1:]), real.dtype)
    features[: len(real)] = real
    return {"features": features, "mask": np.arange(len(times)) < len(real), "times": times}


@dataclass
class _Waiting:
    key: str
    times: np.ndarray
    expected: int
    outputs: list[list[Row]] = field(default_factory=list)  # for each sample, for each stream


class Extractor:
    """Streams that read the same backbone on the same view share its forward passes."""

    def __init__(
        self, backbone: Backbone, view: View, streams: Sequence[Stream], precision: str, batch_size: int = 0
    ) -> None:
        self.backbone = backbone
        self.view = view
        self.streams = streams
        self.dtype = getattr(torch, precision)
        self.device = backbone.mean.device
        pixels = view.clip_frames * view.crop[0] * view.crop[1]
        self.batch_size = batch_size or max(1, BATCH_PIXELS[self.device.type] // pixels)
        self._samples: list[tuple[_Waiting, np.ndarray]] = []
        self._items: deque[_Waiting] = deque()

    def add(self, key: str, samples: Samples) -> Iterator[tuple[str, list[Row]]]:
        """Queue an item. Yields the items that are now finished, each with a row for each stream."""
        item = _Waiting(key, samples.times, int(samples.mask.sum()))
        self._items.append(item)
        self._samples += [(item, pixels) for pixels in samples.pixels[: item.expected]]
        while len(self._samples) >= self.batch_size:
            yield from self._run_batch()

    def finish(self) -> Iterator[tuple[str, list[Row]]]:
        if self._samples:
            yield from self._run_batch()

    def _run_batch(self) -> Iterator[tuple[str, list[Row]]]:
        batch, self._samples = self._samples[: self.batch_size], self._samples[self.batch_size :]
        # The last batch is padded: kernels are chosen by shape, and another kernel rounds differently.
        pixels = np.zeros((self.batch_size, *self.view.shape[1:]), np.uint8)
        pixels[: len(batch)] = [sample for _, sample in batch]
        layers = self._forward(pixels)
        for index, (item, _) in enumerate(batch):
            item.outputs.append([{name: values[index] for name, values in kept.items()} for kept in layers])
        while self._items and len(self._items[0].outputs) == self._items[0].expected:
            item = self._items.popleft()
            yield item.key, [as_row(samples, item.times) for samples in zip(*item.outputs, strict=True)]

    @torch.inference_mode()
    def _forward(self, pixels: np.ndarray) -> list[Row]:
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            outputs = self.backbone(torch.from_numpy(pixels).to(self.device))
        layers = [read_layer(outputs, stream) for stream in self.streams]
        if not all(kept["features"].isfinite().all() for kept in layers):
            raise PipelineError(
                f"{self.backbone.card.name} gives features that are not finite. "
                "Set precision=float32, and check its weights."
            )
        return [{name: values.cpu().numpy() for name, values in kept.items()} for kept in layers]
