"""Opens a video with FFmpeg's demuxers, and reads the properties of its main stream."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.files import identify
from pipeline.decoding.pictures import MAX_FRAME_PIXELS, check_size

# Only formats that hold their own media: playlists, concat scripts and image patterns open other files.
VIDEO_FORMATS = "mov,matroska,avi,flv,asf,mpeg,mpegts,ogg,gif,mxf,rm,dv,nut,ivf,wtv,yuv4mpegpipe"
BARE_STREAMS = "h264,hevc,mpegvideo,m4v,obu,mjpeg,mpjpeg,jpeg_pipe"
STILL_CODECS = ("mjpeg", "png", "bmp")
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
# These leave the pixels' aspect to the codec, which may change it at any key frame.
ASPECT_IN_STREAM = ("mpegts", "mpeg", "h264", "hevc", "mpegvideo", "m4v")
AUDIO_FORMATS = "mp3,wav,flac,aac,ac3,aiff,amr,caf"
MIN_LEAD = 0.25  # A lead of fewer seconds is only an encoder's delay.
# av 18 refuses a file whose tags are not UTF-8 unless told otherwise. av 19 reads it, and has no such option.
LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


def open_container(path: Path) -> InputContainer:
    options = {
        "format_whitelist": f"{VIDEO_FORMATS},{BARE_STREAMS},{AUDIO_FORMATS}",
        "protocol_whitelist": "file",
        "fpsprobesize": "0",  # Guessing the frame rate decodes dozens of frames; the packets tell it.
    }
    try:
        return av.open(
            str(path.absolute()),
            container_options=options,
            options={"max_pixels": str(2 * MAX_FRAME_PIXELS)},  # Probing decodes a frame of whatever size.
            **LENIENT_TAGS,
        )
    except av.FFmpegError as error:
        if isinstance(error, OSError | MemoryError):
            raise
        if identify(path) == "other":
            raise DecodeError(Cause.NOT_MEDIA, "it is in no known video or image format") from error
        raise DecodeError(Cause.DAMAGED, f"its header cannot be read ({error.strerror})") from error


def format_name(container: InputContainer) -> str:
    """Return the first of the demuxer's names, such as "mov" for MP4 too."""
    return container.format.name.partition(",")[0]


def picture_streams(container: InputContainer) -> list[VideoStream]:
    """Return the video streams that are not cover art."""
    return [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]


def main_stream(container: InputContainer) -> VideoStream:
    """Return FFmpeg's best video stream, ignoring cover art and still pictures."""
    moving = picture_streams(container)
    if not moving and container.streams.audio:
        raise DecodeError(Cause.AUDIO_ONLY, "it has sound but no video stream")
    if not moving:
        raise DecodeError(Cause.DAMAGED, "it has no video stream")
    moving = [s for s in moving if not _is_still(s)] or moving
    best = container.streams.best("video")
    stream = next((s for s in moving if s is best), moving[0])
    if stream.codec_context is None:
        raise DecodeError(Cause.UNSUPPORTED, "FFmpeg has no decoder for its video codec")
    check_size(stream.codec_context.height, stream.codec_context.width)
    return stream


def _is_still(stream: VideoStream) -> bool:
    codec = stream.codec_context and stream.codec_context.name
    return stream.frames == 1 or (not stream.frames and codec in STILL_CODECS)  # Matroska counts no frames


def lead(container: InputContainer, stream: VideoStream) -> float:
    """Return the seconds for which a player plays the file before its video starts."""
    if stream.start_time is None or container.start_time is None or not stream.time_base:
        return 0.0
    seconds = float(stream.start_time * stream.time_base) - container.start_time / av.time_base
    return seconds if seconds > MIN_LEAD else 0.0


def time_origin(container: InputContainer) -> float:
    """Return the timestamp, in seconds, that a player shows as 0."""
    if not picture_streams(container):
        return (container.start_time or 0) / av.time_base
    video = main_stream(container)
    return float((video.start_time or 0) * (video.time_base or 0)) - lead(container, video)


def describe(container: InputContainer, stream: VideoStream) -> str:
    """Return FFmpeg's description of a stream, which is the only place where PyAV gives its side data."""
    level = av.logging.get_level()
    av.logging.set_level(av.logging.INFO)
    try:
        description = container.dumps_format()  # type: ignore[attr-defined]
    finally:
        av.logging.set_level(level)
    return description.partition(f"\n  Stream #0:{stream.index}")[2].partition("\n  Stream #")[0]


def margins(container: InputContainer, stream: VideoStream) -> tuple[int, ...]:
    """Return the left, right, top and bottom margins around the clean aperture, or () if there are none."""
    found = re.search(r"(?im)^ +Frame Cropping: (\d+)/(\d+)/(\d+)/(\d+)", describe(container, stream))
    sides = tuple(map(int, found.groups())) if found else ()
    fits = sum(sides[:2]) < stream.codec_context.width and sum(sides[2:]) < stream.codec_context.height
    return sides if any(sides) and fits else ()


def alpha_decoder(stream: VideoStream) -> str | None:
    """Return the name of the decoder for VP8 or VP9 with alpha, which FFmpeg's default decoders drop."""
    tags = {name.lower(): value for name, value in stream.metadata.items()}
    return ALPHA_DECODERS.get(stream.codec_context.name) if tags.get("alpha_mode") == "1" else None


def pixel_aspect(stream: VideoStream | VideoCodecContext) -> float:
    """Return a stored pixel's width over its height. Unset and absurd values count as square."""
    aspect = float(stream.sample_aspect_ratio or 1)
    return aspect if 1 / 4 <= aspect <= 4 else 1.0


@dataclass(frozen=True)
class Orientation:
    """The transform that makes stored pixels upright: a transpose, then a flip along either axis."""

    transposed: bool = False
    row_step: int = 1
    column_step: int = 1

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        # The matrix, unlike the angle drawn from it, tells a mirrored video from one that is upside down.
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
        transposed = abs(b) > abs(a)
        down, across = (b, c) if transposed else (d, a)
        return cls(transposed, -1 if down < 0 else 1, -1 if across < 0 else 1)

    @property
    def mirrored(self) -> bool:
        return (self.row_step != self.column_step) != self.transposed


def video_packets(container: InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
    return (packet for packet in container.demux(stream) if packet.size)
