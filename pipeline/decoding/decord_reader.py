"""A video reader that uses decord, for the files that decord reads correctly.

decord silently returns wrong frames for some ordinary files. So it only decodes: the frames' times
and the checks on the file come from the index that PyAV uses too, and what it would get wrong is refused.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import av
import decord
from PIL import Image

from pipeline.decoding.colour import HLG, PQ, has_alpha, scaler_matrix
from pipeline.decoding.containers import (
    Orientation,
    alpha_decoder,
    format_name,
    main_stream,
    margins,
    open_container,
    pixel_aspect,
)
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.frame_index import frame_index
from pipeline.decoding.pictures import NumberedPictures, PillowPicture

FORMATS = ("mov", "avi", "matroska", "flv")  # decord cannot be kept from following a playlist's links
SEEK_DISTANCE = 250  # A frame that is more than this many frames ahead is reached by seeking.
MAX_FRAMES_WITHOUT_SEEKING = 10_000
MAX_LOST_FRAMES = 12  # By default decord replaces any number of lost frames with the previous one.


class DecordReader:
    def __init__(self, path: Path, threads: int = 1) -> None:
        with open_container(path) as container:
            stream = main_stream(container)
            file_format = format_name(container)
            codec, video_streams = stream.codec_context.name, len(container.streams.video)
            self._stored_size = stream.codec_context.height, stream.codec_context.width
            self._stored_aspect = pixel_aspect(stream)
            is_cropped, turn = bool(margins(container, stream)), Orientation()
            has_odd_colours = stream.codec_context.color_trc in (PQ, HLG)
            is_transparent, self._is_interlaced = bool(alpha_decoder(stream)), False
            with suppress(av.FFmpegError, StopIteration):  # PyAV's failure may be why decord is used.
                frame = next(container.decode(stream))
                turn, self._is_interlaced = Orientation.of(frame), frame.interlaced_frame
                has_odd_colours |= scaler_matrix(frame) != frame.colorspace
                is_transparent |= has_alpha(frame)
        index = frame_index(path)
        self.timeline = index.timeline
        frames = len(index.labels)
        # Elsewhere, as in WebM or at a variable frame rate, decord's seeks land on other frames.
        self._can_seek = file_format == "mov" and codec == "h264" and self.timeline.is_constant_rate

        _refuse_if(file_format not in FORMATS, f"the {file_format} format")
        _refuse_if(video_streams > 1, "a file with several video streams")
        _refuse_if(turn.mirrored, "a mirrored video")
        _refuse_if(turn != Orientation() and file_format != "mov", f"a rotated video in {file_format}")
        _refuse_if(is_cropped, "a video with a clean aperture")
        _refuse_if(has_odd_colours, "HDR, untagged HD or this colour matrix")
        _refuse_if(is_transparent, "alpha or a palette")
        _refuse_if(index.is_retimed or index.is_gradual, "repeated timestamps or intra refresh")
        _refuse_if(index.hidden > 0, "a file with frames that are not to be shown")
        _refuse_if(frames > MAX_FRAMES_WITHOUT_SEEKING and not self._can_seek, "a long file of this kind")
        try:
            self._video = decord.VideoReader(str(path), num_threads=threads, fault_tol=MAX_LOST_FRAMES)
        except (decord.DECORDError, RuntimeError) as error:
            raise DecodeError(Cause.UNSUPPORTED, f"decord cannot open this {codec} video") from error
        _refuse_if(len(self._video) != frames, "a file whose header misstates its length")

    def pictures(
        self, numbers: Sequence[int], deinterlace: bool = False, rough: bool = False
    ) -> NumberedPictures:
        _refuse_if(deinterlace and self._is_interlaced, "interlaced video")
        position = 0
        for number in numbers:
            if self._can_seek and number - position > SEEK_DISTANCE:
                self._video.seek_accurate(number)
                position = number
            for _ in range(number - position):  # skip_frames() would seek.
                self._video.next()
            pixels = self._video.next().asnumpy()
            position = number + 1
            _refuse_if(pixels.shape[2] != 3, "frames of this width")  # decord takes row padding for channels.
            turned = pixels.shape[:2] != self._stored_size  # decord has applied the rotation itself
            aspect = 1 / self._stored_aspect if turned else self._stored_aspect
            yield number, PillowPicture(Image.fromarray(pixels), aspect)

    def close(self) -> None:
        del self._video  # This stops the thread that decodes ahead.


def _refuse_if(condition: bool, what: str) -> None:
    if condition:
        raise DecodeError(Cause.UNSUPPORTED, f"decord does not read {what} faithfully")
