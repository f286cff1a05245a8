"""A caption at each pick, from a network that watches a video frame by frame."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from pipeline.captioning.model import Inputs, TrainedModel
from pipeline.decoding.views import Samples, Source
from pipeline.runtime.errors import PipelineError

WINDOW = 32  # This many frames are decoded at a time, so that memory does not grow with the video.
SLOWEST_RATE = 1.0  # The default rate is at least this many frames a second.


def stream_captions(model: TrainedModel, file: Path | str, rate: float = 0.0) -> Iterator[tuple[float, str]]:
    """Yield the time of each pick, in seconds, and the caption of all that has been picked until then.

    Without a `rate`, in frames a second, a short clip is sampled as in training.
    """
    watch = getattr(model.network, "watch", None)
    if watch is None:
        raise PipelineError(f"{model.card.captioner} picks no frames, so it cannot stream. Use picknet.")
    frames = ((time, partial(_features, model, frame)) for time, frame in _frames(model, str(file), rate))
    for time, video in watch(frames):
        yield round(time, 3), model.generate(video)[0].text


def _features(model: TrainedModel, frame: Inputs, name: str) -> torch.Tensor:
    [rows] = model.extract([{name: frame[name]}])
    return torch.from_numpy(rows[name]["features"]).to(model.device).float()


def _frames(model: TrainedModel, path: str, rate: float) -> Iterator[tuple[float, Inputs]]:
    duration, trained = model.duration(Source(path)), next(iter(model.views.values()))
    if not duration:
        yield from _one_by_one(model.decode(Source(path), count=1))
        return
    rate = rate or trained.rate or max(SLOWEST_RATE, trained.count / duration)
    # A frame is taken at the middle of each period, so a window has to reach the middle of its first.
    starts = np.arange(0, duration - 0.5 / rate, WINDOW / rate).tolist() or [0.0]
    for start in starts:
        yield from _one_by_one(
            model.decode(Source(path, start, start + WINDOW / rate), count=WINDOW, rate=rate)
        )


def _one_by_one(decoded: Inputs) -> Iterator[tuple[float, Inputs]]:
    first = next(iter(decoded.values()))
    for index in np.flatnonzero(first.mask):
        frame = {
            name: Samples(samples.pixels[[index]], samples.times[[index]])
            for name, samples in decoded.items()
        }
        yield float(first.times[index, 0]), frame
