"""Reads what an editing program needs to find a file's frames: its rate, its start timecode and its reel."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from data.errors import DataError
from data.readers.times import parse_time
from pipeline.decoding.containers import open_container, picture_streams
from pipeline.decoding.files import IMAGE_KINDS, identify
from pipeline.decoding.frame_index import frame_index
from pipeline.decoding.sampling import Timeline
from pipeline.decoding.soundtrack import read_soundtrack
from pipeline.decoding.views import MediaClock

NTSC_RATES = [frames / 1001 for frames in (24_000, 30_000, 48_000, 60_000, 120_000, 240_000)]
# A measured rate is a usual one if it is this near. Phones keep their rate only roughly.
STEADY_TOLERANCE, UNSTEADY_TOLERANCE = 0.003, 0.04


def nominal_rate(timeline: Timeline) -> float:
    """Return the frame rate that the file was meant to have, which its timestamps give only roughly."""
    periods = np.diff([*timeline.times, timeline.end])
    is_steady = timeline.is_constant_rate
    rate = 1 / float(periods[:-1].mean() if is_steady else np.median(periods[periods > 0]))
    usual = min([*NTSC_RATES, max(1.0, float(round(rate)))], key=lambda usual: abs(usual / rate - 1))
    return usual if abs(usual / rate - 1) < (STEADY_TOLERANCE if is_steady else UNSTEADY_TOLERANCE) else rate


def read_media_clock(path: Path) -> MediaClock:
    if identify(path) in IMAGE_KINDS:
        return MediaClock()
    with open_container(path) as container:
        owners = [container, *reversed(container.streams)]  # The first stream's tags win.
        tags = {name.lower(): value for owner in owners for name, value in owner.metadata.items()}  # type: ignore[attr-defined]
        sounds = [stream.codec_context for stream in container.streams.audio if stream.codec_context]
        channels, has_picture = sum(sound.channels for sound in sounds), bool(picture_streams(container))
        sample_rate = sounds[0].sample_rate if sounds else 0
    reel = tags.get("reel_name", "")
    if not has_picture:  # A Broadcast WAV counts its start in samples since midnight.
        samples = tags.get("time_reference", "")
        start = int(samples) / sample_rate if samples.isdecimal() and sample_rate else 0.0
        return MediaClock(0.0, read_soundtrack(path).seconds, start, reel=reel, channels=channels)
    timeline = frame_index(path).timeline
    rate, timecode, start = nominal_rate(timeline), tags.get("timecode", ""), 0.0
    with suppress(DataError):  # An editing program starts a file with a broken timecode at 0 too.
        start = parse_time(timecode, decimal_commas=False, rate=rate) or 0.0
    return MediaClock(rate, timeline.end, start, ";" in timecode, reel, channels)
