"""Opening a video with FFmpeg's demuxers, and listing its frames without decoding them."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.pictures import MAX_FRAME_PIXELS, check_size
from pipeline.decoding.sampling import Timeline

# Only formats that hold their own media: playlists, concat scripts and image patterns open other files.
VIDEO_FORMATS = "mov,matroska,avi,flv,asf,mpeg,mpegts,ogg,gif,mxf,rm,dv,nut,ivf,wtv,yuv4mpegpipe"
BARE_STREAMS = "h264,hevc,mpegvideo,m4v,obu"
AUDIO_FORMATS = "mp3,wav,flac,aac,ac3,aiff,amr,caf"  # opened so as to be reported as what they are
DEFAULT_FRAME_RATE = 25


def open_container(path: Path) -> InputContainer:
    options = {
        "format_whitelist": f"{VIDEO_FORMATS},{BARE_STREAMS},{AUDIO_FORMATS}",
        "protocol_whitelist": "file",
    }
    try:
        return av.open(
            str(path.absolute()),
            container_options=options,
            options={"max_pixels": str(2 * MAX_FRAME_PIXELS)},  # probing decodes a frame of whatever size
            metadata_errors="ignore",
        )
    except av.FFmpegError as error:
        if isinstance(error, OSError | MemoryError):
            raise
        raise DecodeError(Cause.UNSUPPORTED, f"FFmpeg cannot open it ({error.strerror})") from error


def main_stream(container: InputContainer) -> VideoStream:
    """FFmpeg's choice among the video streams, leaving cover art aside."""
    moving = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not moving and container.streams.audio:
        raise DecodeError(Cause.AUDIO_ONLY, "it has sound but no video stream")
    if not moving:
        raise DecodeError(Cause.DAMAGED, "it has no video stream")
    best = container.streams.best("video")
    stream = next((s for s in moving if s is best), moving[0])
    if stream.codec_context is None:
        raise DecodeError(Cause.UNSUPPORTED, "FFmpeg has no decoder for its video codec")
    check_size(stream.codec_context.height, stream.codec_context.width)
    return stream


def pixel_aspect(stream: VideoStream) -> float:
    """A stored pixel's width over its height. Unset and absurd values count as square."""
    aspect = float(stream.sample_aspect_ratio or 1)
    return aspect if 1 / 4 <= aspect <= 4 else 1.0


def video_packets(container: InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
    return (packet for packet in container.demux(stream) if packet.size)


@dataclass(frozen=True)
class FrameIndex:
    """A stream's frames as its packets tell them. A header's count and duration are never believed.

    A label names a packet and the frame made of it: its timestamp, or its place in the file where
    timestamps are missing or repeat.
    """

    timeline: Timeline
    labels: np.ndarray  # rising, one for each frame that is shown
    key_labels: np.ndarray  # rising, the frames from which decoding can start
    stamped: bool  # labels are timestamps
    in_display_order: bool  # frames come out of the decoder in the order of their labels
    hidden: int  # packets that are never shown: cut by an edit list, or ahead of the first key frame

    def number(self, label: int) -> int:
        """The number of the frame with this label; -1 for a hidden one before the first."""
        return int(self.labels.searchsorted(label, side="right")) - 1

    def key_before(self, number: int) -> int:
        """The label of the key frame from which a frame is decoded."""
        return int(self.key_labels[max(self.key_labels.searchsorted(self.labels[number], "right") - 1, 0)])


def frame_index(path: Path) -> FrameIndex:
    status = path.stat()
    return _scan(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=8)  # many clips are cut from one long file
def _scan(path: Path, version: tuple[int, ...]) -> FrameIndex:
    rows = array("q")
    with open_container(path) as container:
        stream = main_stream(container)
        for packet in video_packets(container, stream):
            stamp = packet.pts
            rows.extend((stamp or 0, stamp is not None, packet.duration or 0))
            rows.extend((packet.is_keyframe, packet.is_discard))
        tick = float(stream.time_base or 0)
        period = 1 / float(stream.guessed_rate or stream.average_rate or DEFAULT_FRAME_RATE)
        reorders = bool(stream.codec_context.has_b_frames)
        stores_display_times = container.format.name not in ("avi", "asf")
    if not rows:
        raise DecodeError(Cause.DAMAGED, "its video stream has no frames")
    stamps, has_stamp, lengths, is_key, discarded = np.frombuffer(rows, np.int64).reshape(-1, 5).T

    stamped = bool(tick and has_stamp.all() and np.diff(np.sort(stamps)).all())
    labels = stamps if stamped else np.arange(len(stamps))
    key_labels = np.sort(labels[is_key == 1]) if is_key.any() else labels[:1].copy()
    shown = np.sort(labels[(discarded == 0) & (labels >= key_labels[0])])
    if not len(shown):
        raise DecodeError(Cause.DAMAGED, "its edit list hides every frame")

    times = (shown - shown[0]) * (tick if stamped else period)
    last_length = int(lengths[labels == shown[-1]][0]) * tick if stamped else 0
    if last_length <= tick and len(times) > 1:  # unset, or a single tick that says nothing of the rate
        last_length = times[-1] - times[-2]
    return FrameIndex(
        Timeline(times, float(times[-1] + (last_length or period))),
        labels=shown,
        key_labels=key_labels,
        stamped=stamped,
        in_display_order=not reorders or (stamped and stores_display_times),
        hidden=len(labels) - len(shown),
    )
