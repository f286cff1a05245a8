"""A caption for each segment or shot of a long video, and their WebVTT form."""

import html
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.captioning.clips import ClipCaptioner, MediaClip, UnreadableFile, naming
from pipeline.decoding.views import Source
from pipeline.features.frames import cached_decoder
from pipeline.runtime.errors import PipelineError
from pipeline.settings.general import General
from pipeline.shots.scanning import Cutting, find_shots, scanning_decoder


@dataclass(frozen=True)
class Cue:
    """A caption with its start and end in seconds."""

    start: float
    end: float
    caption: str


def segments(duration: float, every: float) -> Iterator[tuple[float, float]]:
    """Yield starts and ends that cover the video. A remainder of under half a segment joins the last."""
    count = max(1, int(duration / every + 0.5))
    for index in range(count):
        yield index * every, duration if index == count - 1 else (index + 1) * every


def _caption_spans(
    captioner: ClipCaptioner, file: Path | str, spans: Iterable[tuple[float, float]], category: str | None
) -> Iterator[Cue]:
    """Yield the cues of the spans that can be captioned, and then raise an error for any others."""
    spans, errors = list(spans), []
    clips = [MediaClip(Source(str(file), start, end), category) for start, end in spans]
    for (start, end), caption in zip(spans, captioner.caption_clips(clips), strict=True):
        if isinstance(caption, PipelineError):
            errors.append(f"{caption} (at {start:g} s)")
        else:
            yield Cue(round(start, 3), round(end, 3), caption)
    if errors:
        more = f", and {len(errors) - 1:,} more parts have no caption" if errors[1:] else ""
        raise UnreadableFile(f"{file}: {errors[0]}{more}")


def timed_captions(
    captioner: ClipCaptioner, file: Path | str, every: float, category: str | None = None
) -> Iterator[Cue]:
    """Caption each segment of `every` seconds as a separate clip."""
    with naming(source := Source(str(file))), cached_decoder(General()) as decoder:
        duration = decoder.duration(source)
    if not duration:
        raise UnreadableFile(f"{file}: it is a still image, which has no times; caption it without --every")
    return _caption_spans(captioner, file, segments(duration, every), category)


def shot_captions(captioner: ClipCaptioner, file: Path | str, category: str | None = None) -> Iterator[Cue]:
    """Caption each shot as a separate clip."""
    with naming(source := Source(str(file))), scanning_decoder(General()) as decoder:
        shots = find_shots(decoder, source, Cutting())
    return _caption_spans(captioner, file, ((shot.start, shot.end) for shot in shots), category)


def timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def vtt_note(text: str) -> str:
    return f"NOTE {' '.join(text.split()).replace('-->', '->')}"


def vtt_cue(cue: Cue) -> str:
    return f"{timestamp(cue.start)} --> {timestamp(cue.end)}\n{html.escape(cue.caption, quote=False)}"


def web_vtt(cues: Iterator[Cue], note: str = "") -> Iterator[str]:
    """Yield the blocks of a WebVTT file as they become known. An empty line must follow each."""
    yield "WEBVTT"
    if note:
        yield vtt_note(note)
    yield from map(vtt_cue, cues)
