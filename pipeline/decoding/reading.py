"""Reads all views of a file in one pass. This runs inside the decoding process."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from pipeline.decoding import READERS
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.files import IMAGE_KINDS, identify
from pipeline.decoding.image_reader import ImageReader
from pipeline.decoding.pictures import MediaReader, Renderer
from pipeline.decoding.recording_time import recording_time
from pipeline.decoding.sampling import MIN_OVERLAP, PLAYBACK_OVERLAP, Timeline, choose_frames
from pipeline.decoding.sound import read_sound
from pipeline.decoding.views import Samples, Scan, SoundView, Source, View

BLOCK_PIXELS = 2**20  # A scan sends this many pixels at a time.


def open_reader(path: Path, decoder: str, threads: int = 1) -> MediaReader:
    if (kind := identify(path)) in IMAGE_KINDS:
        return ImageReader(path, is_heic=kind == "heic")
    try:
        reader_class = resolve_name(READERS[decoder])
    except (ImportError, OSError) as error:
        raise DecodeError(Cause.UNSUPPORTED, f"{decoder} does not load ({error})") from error
    return reader_class(path, threads)


def read_samples(source: Source, views: Sequence[View], decoder: str, threads: int = 1) -> list[Samples]:
    with closing(open_reader(Path(source.path), decoder, threads)) as reader:
        first, timeline = _cut(reader, source)
        decoder = "pillow" if isinstance(reader, ImageReader) else decoder
        results = {view: Samples.blank(view) for view in views}
        choices = {v: first + choose_frames(timeline, v) for v in views if not isinstance(v, SoundView)}
        numbers = sorted({number for chosen in choices.values() for number in chosen.ravel().tolist()})
        size = (0, 0)
        for number, (found, picture) in zip(
            numbers, reader.pictures(numbers) if numbers else (), strict=True
        ):
            renderer, size = Renderer(picture), picture.size
            for view, chosen in choices.items():
                places = np.nonzero(chosen == number)
                if len(places[0]):
                    results[view].pixels[places] = renderer.render(view)
                    results[view].times[places] = reader.timeline.times[found]
    for view in views:
        if isinstance(view, SoundView):
            results[view] = read_sound(Path(source.path), float(timeline.times[0]), timeline.end, view)
    return [replace(results[v], decoder=decoder, source_size=size) for v in views]


@contextmanager
def open_scan(source: Source, side: int, playback: bool, decoder: str, threads: int = 1) -> Iterator[Scan]:
    """Yield a scan in which every frame has the shape of the first, with a long side of `side` pixels."""
    with closing(open_reader(Path(source.path), decoder, threads)) as reader:
        first, timeline = _cut(reader, source, PLAYBACK_OVERLAP if playback else MIN_OVERLAP)
        numbers = range(first, first + len(timeline.times))
        pictures = (
            picture for _, picture in reader.pictures(numbers, deinterlace=playback, rough=not playback)
        )
        opening = next(pictures)
        size = opening.size[0], round(opening.size[1] * opening.pixel_aspect)
        height, width = (max(1, round(length * side / max(size))) for length in size)
        frames = (
            picture.shrunk(side).resized(height, width, "bilinear") for picture in chain([opening], pictures)
        )
        blocks = iter(lambda: list(islice(frames, 1 + BLOCK_PIXELS // (height * width))), [])
        yield Scan(
            timeline.times, timeline.end, size, map(np.stack, blocks), recording_time(Path(source.path))
        )


def read_duration(source: Source, decoder: str) -> float:
    with closing(open_reader(Path(source.path), decoder)) as reader:
        end = _cut(reader, source)[1].end
    return max(end - max(source.start or 0.0, 0.0), 0.0)


def _cut(reader: MediaReader, source: Source, min_overlap: float = MIN_OVERLAP) -> tuple[int, Timeline]:
    if not reader.timeline.end:  # A still has no times to cut between.
        return 0, reader.timeline
    return reader.timeline.cut(source.start, source.end, min_overlap)
