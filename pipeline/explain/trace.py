"""A captioner's trace of one caption, as plain arrays beside the frames that it saw."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from pipeline.captioning.model import TrainedModel
from pipeline.decoding.views import Samples, SoundView, Source, View
from pipeline.runtime.errors import PipelineError

Arrays = dict[str, np.ndarray]


class NoTrace(PipelineError):
    """The captioner does not implement `trace`."""


@dataclass(frozen=True)
class InputFrames:
    """One input's unpadded samples, cropped as the backbone saw them. A clip is shown by its middle frame."""

    pictures: list[Image.Image]
    times: list[float]
    noun: str = "frame"  # A sample is called a "frame", a "clip" or a "sound".
    grid: tuple[int, int] | None = None  # These are the rows and columns, if a sample is a grid of cells.
    boxes: np.ndarray | None = None  # (region, 4): each centre and size, as fractions of the picture.


@dataclass(frozen=True)
class Trace:
    caption: str
    words: list[str]
    inputs: dict[str, InputFrames]
    encoded: Arrays  # This is the output of `encode`, without the batch axis.
    steps: Arrays  # This is the decoder's state at each word, with shapes (word, ...).
    notes: dict[str, Any] = field(default_factory=dict)
    origin: str = ""  # This line names the captioner and the file.
    warning: str = ""

    def sample_attention(self, name: str) -> np.ndarray | None:
        """Return the (word, sample) attention over an input's frames or clips, if the network has any."""
        for key in (f"{name}/frame_attention", f"{name}_attention"):
            if key in self.steps:
                return self.steps[key][:, : len(self.inputs[name].pictures)]
        return None


@torch.no_grad()
def trace_caption(model: TrainedModel, source: Source, category: str | None = None) -> Trace:
    member = next(iter(model.card.spec.members()), "")  # For an ensemble, only the first member is shown.
    decoded = model.decode(source)
    video = model.features(decoded, category)
    [caption] = model.generate(video)
    if (traced := model.network.trace(video, caption.text)) is None:
        raise NoTrace(
            f"{model.card.captioner} has no `trace`, so it cannot be explained. Leave out --explain."
        )

    inputs = {}
    for name, (values, mask, boxes) in video.inputs.items():
        samples, view = decoded[name], model.views[name]
        middle = view.clip_frames // 2
        is_pooled = model.streams[name].parts > 0  # A pooled grid is square, whatever the crop's shape.
        inputs[name] = InputFrames(
            [_picture(clip[middle], view, samples) for clip in samples.pixels[samples.mask]],
            samples.times[samples.mask, middle].tolist(),
            "sound" if isinstance(view, SoundView) else "clip" if view.clip_frames > 1 else "frame",
            grid_shape(values.shape[2], (1, 1) if is_pooled else view.crop) if values.ndim == 4 else None,
            None if boxes is None else boxes[mask].cpu().numpy(),
        )
    return Trace(
        caption.text,
        traced.words,
        _member_entries(member, inputs),
        _member_entries(member, {name: values.cpu().numpy() for name, values in traced.encoded.items()}),
        _member_entries(member, {name: values.cpu().numpy() for name, values in traced.steps.items()}),
        caption.notes,
        f"{model.card.captioner} on {Path(source.path).name}"
        + (f", as its {member} saw it" if member else ""),
        model.warning,
    )


def _member_entries(member: str, entries: dict[str, Any]) -> dict[str, Any]:
    prefix = f"{member}/" if member else ""
    return {name.removeprefix(prefix): entry for name, entry in entries.items() if name.startswith(prefix)}


def grid_shape(cells: int, crop: tuple[int, int]) -> tuple[int, int]:
    """Return the rows and columns of a flattened grid: the factors whose ratio is nearest to the crop's."""
    shapes = [(rows, cells // rows) for rows in range(1, cells + 1) if cells % rows == 0]
    return min(shapes, key=lambda shape: abs(np.log(shape[0] / shape[1] * crop[1] / crop[0])))


def _picture(pixels: np.ndarray, view: View, samples: Samples) -> Image.Image:
    """Return a frame with its original aspect ratio, even if the view resized it to a fixed shape."""
    picture = Image.fromarray(pixels[..., 0] if view.grey else pixels).convert("RGB")
    if isinstance(view.resize, int) or isinstance(view, SoundView):
        return picture
    height, width = samples.source_size
    stretch = (width / view.resize[1]) / (height / view.resize[0])
    return picture.resize((max(1, round(picture.width * stretch)), picture.height), Image.Resampling.BICUBIC)
