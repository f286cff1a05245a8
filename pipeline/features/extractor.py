"""One backbone turning decoded samples into rows of features, in batches that span videos."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.backbones.network import Backbone
from models.captioners.spec import Stream
from pipeline.decoding.views import Samples, View
from pipeline.devices import Batching
from pipeline.errors import PipelineError
from pipeline.features.engines import Engine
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


@dataclass(frozen=True)
class _Launched:
    """A batch that the device may still be working on."""

    items: list[_Waiting]
    layers: list[dict[str, Tensor]]  # for each stream
    has_arrived: Callable[[], object]  # returns when they are in the host's memory


class Extractor:
    """Streams that read the same backbone on the same view share its forward passes.

    A batch's results are taken only once the next is launched, so a GPU computes while its input is copied.
    """

    def __init__(
        self,
        backbone: Backbone,
        view: View,
        streams: Sequence[Stream],
        precision: str,
        batch_size: int = 0,
        engine: Engine | None = None,
    ) -> None:
        self.backbone = backbone
        self.engine = engine or backbone
        self.view = view
        self.streams = streams
        self.dtype = getattr(torch, precision)
        self.device = backbone.mean.device
        pixels = view.clip_frames * view.crop[0] * view.crop[1]
        size = batch_size or max(1, BATCH_PIXELS[self.device.type] // pixels)
        self.batch = Batching(size, f"samples of {backbone.card.name}")
        self._uploads = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._samples: list[tuple[_Waiting, np.ndarray]] = []
        self._items: deque[_Waiting] = deque()
        self._launched: deque[_Launched] = deque()

    def add(self, key: str, samples: Samples) -> Iterator[tuple[str, list[Row]]]:
        """Queue an item. Yields the items that are now finished, each with a row for each stream."""
        item = _Waiting(key, samples.times, int(samples.mask.sum()))
        self._items.append(item)
        self._samples += [(item, pixels) for pixels in samples.pixels[: item.expected]]
        while len(self._samples) >= self.batch.size:
            self._launched.append(self.batch.run(self._launch))
            yield from self._collect(leave=1)

    def finish(self) -> Iterator[tuple[str, list[Row]]]:
        while self._samples:
            self._launched.append(self.batch.run(self._launch))
        yield from self._collect(leave=0)

    @torch.inference_mode()
    def _launch(self, size: int) -> _Launched:
        batch, is_cuda = self._samples[:size], self._uploads is not None
        # For PyTorch the last batch is padded: kernels are chosen by shape, and another rounds differently.
        rows = size if self.engine is self.backbone else len(batch)
        pixels = torch.empty((rows, *self.view.shape[1:]), dtype=torch.uint8, pin_memory=is_cuda)
        np.stack([sample for _, sample in batch], out=pixels.numpy()[: len(batch)])
        pixels.numpy()[len(batch) :] = 0
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            outputs = self.engine(self._upload(pixels))
        layers = [
            {
                name: values.to("cpu", non_blocking=is_cuda)
                for name, values in read_layer(outputs, stream).items()
            }
            for stream in self.streams
        ]
        del self._samples[:size]
        has_arrived = torch.cuda.current_stream(self.device).record_event().synchronize if is_cuda else tuple
        return _Launched([item for item, _ in batch], layers, has_arrived)

    def _upload(self, pixels: Tensor) -> Tensor:
        """As bytes, and on CUDA by a stream of its own, so as not to wait for the batch before."""
        if self._uploads is None:
            return pixels.to(self.device)
        computing = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self._uploads):
            uploaded = pixels.to(self.device, non_blocking=True)
        computing.wait_stream(self._uploads)
        uploaded.record_stream(computing)
        return uploaded

    def _collect(self, leave: int) -> Iterator[tuple[str, list[Row]]]:
        while len(self._launched) > leave:
            batch = self._launched.popleft()
            batch.has_arrived()
            layers = [{name: values.numpy() for name, values in kept.items()} for kept in batch.layers]
            if not all(np.isfinite(kept["features"]).all() for kept in layers):
                raise PipelineError(
                    f"{self.backbone.card.name} gives features that are not finite. "
                    "Set precision=float32, and check its weights."
                )
            for index, item in enumerate(batch.items):
                item.outputs.append(
                    [{name: values[index] for name, values in kept.items()} for kept in layers]
                )
        while self._items and len(self._items[0].outputs) == self._items[0].expected:
            item = self._items.popleft()
            yield item.key, [as_row(samples, item.times) for samples in zip(*item.outputs, strict=True)]
