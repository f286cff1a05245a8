"""Writes shots as a timeline: OpenTimelineIO, a CMX 3600 EDL or Final Cut Pro 7 XML."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import opentimelineio as otio
from opentimelineio.opentime import RationalTime, TimeRange

from data.names import printable_name
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import MediaClock
from pipeline.exporting.footage import refuse_existing
from pipeline.retrieval.shots import IndexedShot
from pipeline.storage.files import write_text

STILL_SECONDS, DEFAULT_RATE = 5, 25.0
TIMECODE_RATES = (30.0, 25.0, 24.0, 60.0, 50.0, 48.0, 30_000 / 1001, 24_000 / 1001, 60_000 / 1001)
DROP_FRAME_RATES = (30_000 / 1001, 60_000 / 1001)
MAX_EDL_EVENTS, MAX_REEL_CHARACTERS = 999, 32
_EDL_EVENT = re.compile(r"^(\d+) +(\S+) +V +C +\S+ \S+ (\S+ \S+)$", re.MULTILINE)

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class Event:
    """A shot on a timeline. Its frames are counted at `rate`."""

    shot: IndexedShot
    clock: MediaClock
    rate: float
    handles: float

    @property
    def media_range(self) -> TimeRange:
        seconds = self.clock.seconds or STILL_SECONDS
        return TimeRange(
            *(RationalTime(round(time * self.rate), self.rate) for time in (self.clock.start, seconds))
        )

    @property
    def source_range(self) -> TimeRange:
        media = self.media_range
        if not self.clock.seconds:
            return media
        start, end = self.shot.clean_part or (self.shot.start, self.shot.end)
        room, frames = round(self.handles * self.rate), media.duration.value
        first = min(max(round(start * self.rate) - room, 0), frames - 1)
        stop = max(min(round(end * self.rate) + room, frames), first + 1)
        return TimeRange(
            media.start_time + RationalTime(first, self.rate), RationalTime(stop - first, self.rate)
        )

    @property
    def is_drop_frame(self) -> bool:
        return self.clock.is_drop_frame and self.rate in DROP_FRAME_RATES

    @property
    def reel(self) -> str:
        return _one_line(self.clock.reel or printable_name(self.shot.path.stem))

    @property
    def note(self) -> str:
        return _one_line(self.shot.caption or self.shot.speech or "")

    def with_timecode_rate(self) -> "Event":
        """Count at a rate that has timecodes: its own, or else one that it is a multiple or a part of."""

        def misfit(rate: float) -> tuple[bool, float]:
            ratio = max(rate / self.rate, self.rate / rate)
            return abs(ratio - round(ratio)) > 1e-4, ratio

        return replace(self, rate=min(TIMECODE_RATES, key=misfit))


def _one_line(text: str) -> str:
    """Remove line breaks, which would start an event in an EDL, and what XML cannot hold."""
    return " ".join(re.sub("[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", text).split())


def first_timecode(shot: IndexedShot, clock: MediaClock) -> str:
    whole = replace(shot, clean_start=None, clean_end=None)
    event = Event(whole, clock, clock.rate or DEFAULT_RATE, handles=0).with_timecode_rate()
    return otio.opentime.to_timecode(event.source_range.start_time, event.rate, event.is_drop_frame)


def write_timelines(shots: Sequence[IndexedShot], path: Path, handles: float) -> tuple[int, list[Path]]:
    """Write the shots in their order, and return their number and the files. `handles` are seconds."""
    events = _events(shots, handles)
    if not events:
        return 0, []
    name, kind = _one_line(path.stem), path.suffix.lower()
    if kind == ".otio":
        texts = {path: otio.adapters.write_to_string(_timeline(name, events), "otio_json")}
    elif kind == ".xml":
        texts = {path: _xml(name, [event.with_timecode_rate() for event in events])}
    else:
        texts = _edls(path, [event.with_timecode_rate() for event in events])
    refuse_existing(texts)
    path.parent.mkdir(parents=True, exist_ok=True)
    for file, text in texts.items():
        write_text(file, text)
    return len(events), list(texts)


def _events(shots: Sequence[IndexedShot], handles: float) -> list[Event]:
    clocks = {}
    with DecoderProcess() as decoder:
        for file in dict.fromkeys(shot.path for shot in shots):
            try:
                clocks[file] = decoder.clock(str(file))
            except DecodeError as error:
                log.error("%s: %s", file, error)
    # Stills and sound take the timeline's rate, which is that of its first video.
    rate = next((clock.rate for clock in clocks.values() if clock.rate), DEFAULT_RATE)
    readable = (shot for shot in shots if shot.path in clocks)
    return [Event(shot, clocks[shot.path], clocks[shot.path].rate or rate, handles) for shot in readable]


def _clip(event: Event, number: int) -> Any:
    name, source = _one_line(printable_name(event.shot.path.name)), event.source_range
    media = otio.schema.ExternalReference(event.shot.path.as_uri(), event.media_range)
    about = {"event": number, "id": event.shot.id, "reel": event.reel}
    clip = otio.schema.Clip(name, media, source, {"reelcap": about})
    if event.note:
        clip.markers.append(otio.schema.Marker(event.note, TimeRange(source.start_time), comment=event.note))
    return clip


def _timeline(name: str, events: Sequence[Event]) -> Any:
    """Return a timeline with a track of pictures and, if any event has sound, one of sound."""
    timeline = otio.schema.Timeline(name, global_start_time=RationalTime(0, events[0].rate))
    tracks = {
        "Video": [event.shot.has_picture for event in events],
        "Audio": [event.clock.channels > 0 for event in events],
    }
    for kind, is_present in tracks.items():
        if any(is_present):
            items = [
                _clip(event, number)
                if is_present[number]
                else otio.schema.Gap(duration=event.source_range.duration)
                for number, event in enumerate(events)
            ]
            timeline.tracks.append(otio.schema.Track(f"{kind[0]}1", items, kind=kind))
    return timeline


def _xml(name: str, events: Sequence[Event]) -> str:
    """The adapter takes what else the format needs from metadata, in which all values are text."""

    def picture(shot: IndexedShot) -> dict[str, Any]:
        return {"samplecharacteristics": {"width": str(shot.width), "height": str(shot.height)}}

    timeline, rate = _timeline(name, events), max(event.rate for event in events)
    # Every length is a whole number of the timeline's frames. At the highest rate, that changes none.
    timeline.global_start_time = RationalTime(0, rate)
    for item in (item for track in timeline.tracks for item in track):
        length = RationalTime(round(item.source_range.duration.value_rescaled_to(rate)), rate)
        item.source_range = TimeRange(item.source_range.start_time, length)
    for shot in [event.shot for event in events if event.shot.has_picture][:1]:
        timeline.metadata["fcp_xml"] = {"media": {"video": {"format": picture(shot)}}}
    for clip in timeline.find_clips():
        event = events[clip.metadata["reelcap"]["event"]]
        timecode = {"displayformat": "DF" if event.is_drop_frame else "NDF", "reel": {"name": event.reel}}
        media = {"video": picture(event.shot)} if event.shot.has_picture else {}
        media |= {"audio": {"channelcount": str(event.clock.channels)}} if event.clock.channels else {}
        clip.media_reference.metadata["fcp_xml"] = {"timecode": timecode, "media": media}
        if clip.parent().kind == "Audio":
            clip.metadata["fcp_xml"] = {"sourcetrack": {"mediatype": "audio", "trackindex": "1"}}
        for marker in clip.markers:  # This format counts a marker's frames from the file's first.
            marker.marked_range = TimeRange(event.source_range.start_time - event.media_range.start_time)
    return otio.adapters.write_to_string(timeline, "fcp_xml")


def _edls(path: Path, events: Sequence[Event]) -> dict[Path, str]:
    """Return an EDL for each rate, and further ones if there are more events than it can number."""
    parts = {}
    for rate in dict.fromkeys(event.rate for event in events):
        same_rate = [event for event in events if event.rate == rate]
        for first in range(0, len(same_rate), MAX_EDL_EVENTS):
            ending = f"-{rate:.5g}" + (f"-{first // MAX_EDL_EVENTS + 1}" if first else "")
            parts[path.with_stem(path.stem + ending)] = same_rate[first : first + MAX_EDL_EVENTS]
    if len(parts) == 1:
        return {path: _edl(path.stem, events)}
    log.warning(
        "An EDL has one frame rate and at most %d events, so there are %d.", MAX_EDL_EVENTS, len(parts)
    )
    return {file: _edl(file.stem, part) for file, part in parts.items()}


def _edl(name: str, events: Sequence[Event]) -> str:
    clips = [_clip(event, number) for number, event in enumerate(events)]
    for clip, event in zip(clips, events, strict=True):
        clip.markers.clear()  # The adapter would write them in capitals.
        reel = re.sub(r"\W", "_", event.reel, flags=re.ASCII)[:MAX_REEL_CHARACTERS]
        clip.metadata["cmx_3600"] = {
            "reel": reel,
            "comments": [f"COMMENT: {event.note}"] if event.note else [],
        }
    timeline = otio.schema.Timeline(_one_line(name), [otio.schema.Track("V", clips)])
    # The adapter writes only pictures, and drops frames at every rate that can, whatever the file does.
    is_record_drop_frame = events[0].rate in DROP_FRAME_RATES
    modes = [is_record_drop_frame, *(event.is_drop_frame for event in events)]

    def completed(line: re.Match[str]) -> str:
        number, reel, record = line.groups()
        event, before, mode = events[int(number) - 1], *modes[int(number) - 1 : int(number) + 1]
        channels = "AA" if not event.shot.has_picture else "AA/V" if event.clock.channels else "V"
        ends = (event.source_range.start_time, event.source_range.end_time_exclusive())
        source = " ".join(otio.opentime.to_timecode(time, event.rate, event.is_drop_frame) for time in ends)
        change_of_mode = _frame_code_mode(mode) if mode != before else ""
        return f"{change_of_mode}{number}  {reel:8} {channels:5} C        {source} {record}"

    title, text = otio.adapters.write_to_string(timeline, "cmx_3600", rate=events[0].rate).split("\n", 1)
    return f"{title}\n{_frame_code_mode(is_record_drop_frame)}{_EDL_EVENT.sub(completed, text)}"


def _frame_code_mode(is_drop_frame: bool) -> str:
    return f"FCM: {'DROP' if is_drop_frame else 'NON-DROP'} FRAME\n"
