"""A video reader that uses PyAV, and decodes only what the wanted frames depend on."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

from pipeline.decoding.colour import HLG, PQ, YCGCO, from_ycgco, has_alpha, scaler_matrix, tone_mapped
from pipeline.decoding.containers import (
    ASPECT_IN_STREAM,
    Orientation,
    alpha_decoder,
    main_stream,
    margins,
    open_container,
    pixel_aspect,
    video_packets,
)
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.filters import cropped, deinterlaced, with_scalable_fields
from pipeline.decoding.frame_index import frame_index
from pipeline.decoding.pictures import NumberedPictures, check_size, on_white

SEEK_DISTANCE = 250  # Over fewer frames than this, reading and dropping packets is as quick as seeking.
MAX_LOST_SECONDS = 1.0  # A frame that does not decode is replaced by the next, or by one this near.
# Without these, colour is scaled at half the width and the picture comes out a level or so too dark.
SCALER_FLAGS = Interpolation.FULL_CHR_H_INT | Interpolation.ACCURATE_RND
SHRINKING_MARGIN = 1.5  # Halving leaves the scaler at least this factor, so that it can smooth the result.
# Deblocking is a fifth of decoding. Where no other frame refers to a frame, its lack does not spread.
ROUGH_OPTIONS = {"skip_loop_filter": "noref"}
# Screen recorders write 32-bit RGB with these codecs, and leave the fourth byte at zero.
PADDED_RGB_CODECS = ("rawvideo", "huffyuv")

Scalers = dict[tuple[int, int, str], tuple[VideoReformatter, VideoReformatter]]


@dataclass(frozen=True)
class PyAVPicture:
    frame: av.VideoFrame
    orientation: Orientation
    stored_aspect: float
    is_ycgco: bool
    scalers: Scalers  # A file's frames share these, since they are slow to set up.

    @property
    def size(self) -> tuple[int, int]:
        stored = self.frame.height, self.frame.width
        return stored[::-1] if self.orientation.transposed else stored

    @property
    def pixel_aspect(self) -> float:
        return 1 / self.stored_aspect if self.orientation.transposed else self.stored_aspect

    def resized(self, height: int, width: int, interpolation: str) -> np.ndarray:
        turn = self.orientation
        if turn.transposed:
            height, width = width, height
        pixels = self._rgb(height, width, interpolation)
        return (pixels.swapaxes(0, 1) if turn.transposed else pixels)[:: turn.row_step, :: turn.column_step]

    def shrunk(self, side: int) -> "PyAVPicture":
        times = math.floor(math.log2(max(self.size) / (SHRINKING_MARGIN * side)))
        if times < 1 or min(self.size) >> times < 2:
            return self
        from pipeline.decoding.halving import halved  # It imports OpenCV, which is slow.

        return replace(self, frame=halved(self.frame, times))

    def opaque(self, codec: str) -> "PyAVPicture":
        """Return the picture on white. Do this before resizing, or hidden colours bleed into the edges."""
        alpha = self.frame.to_ndarray(format="rgba", threads=1)[..., 3]
        if alpha.min() == 255 or (codec in PADDED_RGB_CODECS and not alpha.any()):
            return self
        image = Image.fromarray(
            np.dstack([self._rgb(self.frame.height, self.frame.width, "bilinear"), alpha])
        )
        return replace(self, frame=av.VideoFrame.from_image(on_white(image)), is_ycgco=False)

    def _rgb(self, height: int, width: int, interpolation: str) -> np.ndarray:
        frame, (scaler, packer) = self.frame, self.scalers[height, width, interpolation]
        flags = Interpolation[interpolation.upper()] | SCALER_FLAGS
        scaled = partial(scaler.reformat, frame, width, height, interpolation=flags, threads=1)
        if self.is_ycgco:
            values = from_ycgco(scaled("yuv444p").to_ndarray(), frame.color_range)
        elif frame.color_trc in (PQ, HLG):  # Tone mapping is much faster after scaling.
            signal = scaled("gbrp16le").to_ndarray().astype(np.float32) / 65535
            values = tone_mapped(signal, frame.color_trc, frame.color_primaries)
        else:  # Scaling into planes and then packing them gives the same pixels as one step, in less time.
            return packer.reformat(scaled("gbrp"), format="rgb24", threads=1).to_ndarray()
        return (255 * values).round().clip(0, 255).astype(np.uint8)


def _marks_unreferenced_frames(codec: VideoCodecContext) -> bool:
    """Return whether nothing depends on a frame that the stream calls a non-reference frame.

    In HEVC a higher temporal layer may refer to one, so the stream's hvcC record has to state a single layer.
    """
    record = codec.extradata or b""
    has_one_layer = len(record) > 21 and record[0] == 1 and record[21] >> 3 & 7 == 1
    return codec.name == "h264" or (codec.name == "hevc" and has_one_layer)


class PyAVReader:
    def __init__(self, path: Path, threads: int = 1) -> None:
        self._path = path
        self._threads = threads
        self._index = frame_index(path)
        self.timeline = self._index.timeline
        self._open()
        self._aspects = [(-math.inf, pixel_aspect(self._stream))]  # Each pair is a first label and an aspect.

    def pictures(
        self, numbers: Sequence[int], deinterlace: bool = False, rough: bool = False
    ) -> NumberedPictures:
        scalers: Scalers = defaultdict(lambda: (VideoReformatter(), VideoReformatter()))
        orientation, sides = None, margins(self._container, self._stream)
        previous, is_ycgco = None, False
        frames = self._frames(numbers, rough)
        for number, frame in deinterlaced(frames) if deinterlace else frames:
            check_size(frame.height, frame.width)  # The size can change in mid-stream.
            orientation = orientation or Orientation.of(frame)
            label = self._index.labels[number]
            aspect = next(aspect for since, aspect in reversed(self._aspects) if since <= label)
            if frame is not previous:  # A frame that stands in for a lost one comes twice.
                previous, is_ycgco = frame, frame.colorspace == YCGCO
                frame.colorspace = scaler_matrix(frame)
            shown = with_scalable_fields(cropped(frame, sides))
            picture = PyAVPicture(shown, orientation, aspect, is_ycgco, scalers)
            yield number, picture.opaque(self._codec.name) if has_alpha(frame) else picture

    def close(self) -> None:
        self._container.close()

    def _open(self) -> None:
        self._container = open_container(self._path)
        self._stream = main_stream(self._container)
        self._aspect_may_change = self._container.format.name in ASPECT_IN_STREAM
        self._codec = self._stream.codec_context
        if name := alpha_decoder(self._stream):
            self._codec = cast(VideoCodecContext, av.CodecContext.create(name, "r"))
        self._codec.thread_count = self._threads
        # With a thread for each frame, the codec would report a new aspect some packets late.
        self._codec.thread_type = "SLICE" if self._aspect_may_change else "AUTO"
        self._packets = self._labelled_packets()
        self._furthest: int | None = None  # The highest label given to the decoder.

    def _labelled_packets(self) -> Iterator[av.Packet]:
        labels = self._index.packet_labels
        for place, packet in enumerate(video_packets(self._container, self._stream)):
            if labels is not None:
                packet.pts = int(labels[min(place, len(labels) - 1)])
            yield packet

    def _frames(self, numbers: Sequence[int], rough: bool) -> Iterator[tuple[int, av.VideoFrame]]:
        wanted = set(self._index.labels[list(numbers)].tolist())
        decoded: Iterator[tuple[int, av.VideoFrame]] = iter(())
        reached, frame = -1, None
        for number in numbers:
            key = self._index.start_for(number)
            if self._furthest is None or key > self._furthest:
                packets = self._packets_from(key, reached)
                if rough and not self._codec.is_open:
                    self._codec.options = ROUGH_OPTIONS
                decoded = self._index.numbered(self._decode(packets, wanted))
            while reached < number and (following := next(decoded, None)):
                reached, frame = following
            time, found_time = self.timeline.times[[number, reached]]
            if frame is None or (abs(reached - number) > 1 and abs(found_time - time) > MAX_LOST_SECONDS):
                raise DecodeError(Cause.DAMAGED, f"the frames around {time:.1f} s do not decode")
            yield reached, frame

    def _packets_from(self, key: int, reached: int) -> Iterator[av.Packet]:
        """Return the packets from a key frame on, and resets the decoder."""
        # An MPEG program stream lacks some timestamps, and FFmpeg's guesses at them change with a seek.
        can_seek = self._index.packet_labels is None and self._container.format.name != "mpeg"
        if can_seek and self._index.number(key) - reached > SEEK_DISTANCE and (packet := self._seek(key)):
            return chain([packet], self._packets)
        if self._codec.is_open:
            self._codec.flush_buffers()
        for packet in self._packets:
            if packet.pts == key:
                return chain([packet], self._packets)
        raise DecodeError(Cause.IO_ERROR, "the file changed while it was being read")

    def _seek(self, key: int) -> av.Packet | None:
        """Return the key frame's packet, or None after reopening the file if seeking does not find it."""
        # Some formats seek by decoding time and overshoot, hence a second try from further back.
        earlier = self._index.key_before(max(self._index.number(key) - SEEK_DISTANCE // 2, 0))
        for target in (key, earlier):
            try:
                self._container.seek(target, stream=self._stream)
            except av.FFmpegError:
                break
            self._packets = self._labelled_packets()
            packet = next((p for p in self._packets if p.pts is not None and p.pts >= key), None)
            if packet is not None and packet.pts == key:
                return packet
        self.close()
        self._open()
        return None

    def _decode(self, packets: Iterator[av.Packet], wanted: set[int]) -> Iterator[av.VideoFrame]:
        codec = self._codec
        can_skip = self._index.in_display_order and _marks_unreferenced_frames(codec)
        for packet in chain(packets, [None]):  # None flushes the frames that the decoder has buffered
            if packet is not None and packet.pts is not None:
                self._furthest = packet.pts if self._furthest is None else max(self._furthest, packet.pts)
                codec.skip_frame = "NONREF" if can_skip and packet.pts not in wanted else "DEFAULT"
            try:
                frames = codec.decode(packet)
            except av.FFmpegError as error:
                if isinstance(error, MemoryError):
                    raise
                can_skip = False  # The substitute for a lost frame must not depend on what is wanted.
            else:
                if self._aspect_may_change and packet and packet.is_keyframe and packet.pts is not None:
                    self._note_aspect(packet.pts, pixel_aspect(codec))
                yield from frames

    def _note_aspect(self, label: int, aspect: float) -> None:
        if aspect != self._aspects[-1][1]:
            self._aspects.append((label, aspect))
