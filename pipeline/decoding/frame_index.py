"""An index of a video's frames, built from its packets without decoding them."""

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import av
import numpy as np

from pipeline.decoding.colour import check_colours
from pipeline.decoding.containers import (
    describe,
    format_name,
    lead,
    main_stream,
    open_container,
    video_packets,
)
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.sampling import Timeline
from pipeline.decoding.timestamps import SUBTICKS, joins, retimed

DEFAULT_FRAME_RATE = 25


@dataclass(frozen=True)
class FrameIndex:
    """A stream's frames according to its packets. The header's frame count and duration are ignored.

    A label identifies a packet and its frame: the timestamp, a corrected one where they repeat or start
    again, or the position in the file where they are missing.
    """

    timeline: Timeline
    labels: np.ndarray  # The label of each frame that is shown, in ascending order.
    key_labels: np.ndarray  # The labels of the key frames, in ascending order.
    # The packets' labels in file order, or None if those are their timestamps.
    packet_labels: np.ndarray | None
    in_display_order: bool  # frames come out of the decoder in the order of their labels
    hidden: int  # The number of packets that an edit list cuts, or that precede the first key frame.
    is_retimed: bool = False
    is_joined: bool = False
    is_gradual: bool = False  # A key frame only starts a refresh, which takes until about the next one.

    def number(self, label: int) -> int:
        """Return the number of the frame with this label, or -1 for a hidden one before the first."""
        return int(self.labels.searchsorted(label, side="right")) - 1

    def key_before(self, number: int) -> int:
        """Return the label of the key frame from which a frame is decoded."""
        return int(self.key_labels[max(self.key_labels.searchsorted(self.labels[number], "right") - 1, 0)])

    def start_for(self, number: int) -> int:
        """Return the label at which decoding has to start for that frame to be whole."""
        position = int(self.key_labels.searchsorted(self.key_before(number)))
        if self.is_gradual:
            position -= 2
        elif not self.in_display_order:
            # An open GOP's leading frames are needed for counting, and they need the GOP before.
            position -= 1
        return int(self.key_labels[max(position, 0)])

    def numbered(self, frames: Iterator[av.VideoFrame]) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield each frame with its number. The frames must start at a key frame."""
        if self.in_display_order:
            yield from ((self.number(frame.pts), frame) for frame in frames if frame.pts is not None)
            return
        # A GOP's frames are all shown before those of the next, so the count restarts at each GOP.
        key, number = None, 0
        for frame in frames:
            frame_key = key if frame.pts is None else self.key_before(max(self.number(frame.pts), 0))
            if frame_key is not None and (key is None or frame_key > key):
                key, number = frame_key, self.number(frame_key)
            # Frames that overrun the next key frame are dropped, as they would be after a seek to it.
            if number < len(self.labels) and self.key_before(number) == key:
                yield number, frame
            number += 1


def frame_index(path: Path) -> FrameIndex:
    status = path.stat()
    return _scan(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=8)  # Many clips may be cut from one long file.
def _scan(path: Path, version: tuple[int, ...]) -> FrameIndex:
    rows = array("q")
    with open_container(path) as container:
        stream = main_stream(container)
        check_colours(stream.codec_context.colorspace, describe(container, stream))
        is_gradual, file_format = False, format_name(container)
        is_h264, has_palette = stream.codec_context.name == "h264", stream.codec_context.pix_fmt == "pal8"
        for packet in video_packets(container, stream):
            is_gradual = is_gradual or (is_h264 and packet.is_keyframe and _is_predicted(bytes(packet)))
            rows.extend((packet.pts or 0, packet.pts is not None, packet.duration or 0))
            rows.extend((packet.is_keyframe, packet.is_discard))
        tick = float(stream.time_base or 0)
        period = 1 / float(stream.guessed_rate or stream.average_rate or DEFAULT_FRAME_RATE)
        reorders = bool(stream.codec_context.has_b_frames)
        stores_display_times = file_format not in ("avi", "asf")
        start = lead(container, stream)
    if not rows:
        raise DecodeError(Cause.DAMAGED, "its video stream has no frames")
    pts, has_pts, lengths, is_key, discarded = np.frombuffer(rows, np.int64).reshape(-1, 5).T

    has_timestamps, is_retimed = bool(tick and has_pts.all()), False
    starts = joins(pts, is_key, tick, file_format) if has_timestamps else np.zeros(0, int)
    if has_timestamps and (len(starts) or not np.diff(np.sort(pts)).all()):
        # In MP4 it is an edit list that repeats timestamps, and in a program stream FFmpeg's guesses.
        may_retime = len(starts) or (file_format != "mpeg" and not discarded.any())
        new = retimed(pts, starts) if may_retime else None
        has_timestamps = new is not None
        if new is not None:
            pts, lengths, tick, is_retimed = new, lengths * SUBTICKS, tick / SUBTICKS, True
    labels = pts if has_timestamps else np.arange(len(pts))
    key_labels = np.sort(labels[is_key == 1]) if is_key.any() else labels[:1].copy()
    shown = np.sort(labels[(discarded == 0) & (labels >= key_labels[0])])
    if not len(shown):
        raise DecodeError(Cause.DAMAGED, "its edit list hides every frame")
    in_display_order = not reorders or (has_timestamps and stores_display_times)
    if has_palette:  # A palette comes only with the packets that change it.
        key_labels = key_labels[:1]

    times = start + (shown - shown[0]) * (tick if has_timestamps else period)
    last_length = int(lengths[labels == shown[-1]][0]) * tick if has_timestamps else 0
    # It may be unset, or a single tick that says nothing of the rate.
    if last_length <= tick * (SUBTICKS if is_retimed else 1) and len(times) > 1:
        last_length = times[-1] - times[-2]
    return FrameIndex(
        Timeline(times, float(times[-1] + (last_length or period))),
        labels=shown,
        key_labels=key_labels,
        packet_labels=labels if is_retimed or not has_timestamps else None,
        in_display_order=in_display_order,
        hidden=len(labels) - len(shown),
        is_retimed=is_retimed,
        is_joined=bool(len(starts)),
        is_gradual=is_gradual,
    )


def _is_predicted(packet: bytes) -> bool:
    """Return whether the first slice of an H.264 packet refers to other frames, as in intra refresh."""
    after_codes = (found.end() for found in re.finditer(b"\0\0\x01", packet))
    starts = after_codes if packet.startswith(b"\0\0\0\x01") else _after_lengths(packet)
    units = (packet[start : start + 2].ljust(2) for start in starts)
    header, first = next((unit for unit in units if unit[0] & 31 in (1, 5)), b"\x05\0")
    # The slice starts at macroblock 0, then has its type in Exp-Golomb code: P is 0 or 5.
    return header & 31 == 1 and (first >> 6 == 0b11 or first >> 2 == 0b100110)


def _after_lengths(packet: bytes) -> Iterator[int]:
    place = 0
    while place + 4 < len(packet):
        yield place + 4
        place += 4 + int.from_bytes(packet[place : place + 4])
