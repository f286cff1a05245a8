"""Timed captions of a long video, one for each segment or shot of it, and WebVTT."""

import html
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.captioning.model import TrainedModel, UnreadableFile, naming
from pipeline.corpus.shots import Cutting, find_shots, scanning_decoder
from pipeline.decoding.views import Source
from pipeline.settings.general import General


@dataclass(frozen=True)
class Cue:
    start: float  # seconds
    end: float
    caption: str


def segments(duration: float, every: float) -> Iterator[tuple[float, float]]:
    """Starts and ends that cover the video. A remainder of under half a segment joins the one before it."""
    count = max(1, int(duration / every + 0.5))
    for index in range(count):
        yield index * every, duration if index == count - 1 else (index + 1) * every


def timed_captions(
    model: TrainedModel, file: Path | str, every: float, category: str | None = None
) -> Iterator[Cue]:
    """Caption each segment of `every` seconds as if it were a clip of its own."""
    duration = model.duration(Source(str(file)))
    if not duration:
        raise UnreadableFile(f"{file}: it is a still image, which has no times; caption it without --every")
    return (
        Cue(round(start, 3), round(end, 3), model.caption(file, start, end, category))
        for start, end in segments(duration, every)
    )


def shot_captions(model: TrainedModel, file: Path | str, category: str | None = None) -> Iterator[Cue]:
    """Caption each shot as if it were a clip of its own."""
    with (
        naming(source := Source(str(file))),
        scanning_decoder(General(decoder=model.card.decoder)) as decoder,
    ):
        shots = find_shots(decoder, source, Cutting())
    return (Cue(own.start, own.end, model.caption(file, own.start, own.end, category)) for own in shots)


def timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def web_vtt(cues: Iterator[Cue], note: str = "") -> Iterator[str]:
    """The file's blocks, each as soon as it is known. An empty line has to follow each."""
    yield "WEBVTT"
    if note:
        yield f"NOTE {note}"
    for cue in cues:
        yield f"{timestamp(cue.start)} --> {timestamp(cue.end)}\n{html.escape(cue.caption, quote=False)}"
