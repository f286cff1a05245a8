"""Which files reelcap 0.1 decoded otherwise than a player does, so that its features of them are stale."""

from contextlib import suppress
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream
from PIL import Image

from pipeline.decoding.colour import has_unusual_colours
from pipeline.decoding.containers import (
    ASPECT_IN_STREAM,
    Orientation,
    format_name,
    lead,
    main_stream,
    margins,
    open_container,
    pixel_aspect,
    video_packets,
)
from pipeline.decoding.files import IMAGE_KINDS, identify
from pipeline.decoding.frame_index import frame_index
from pipeline.decoding.image_reader import has_open_range
from pipeline.decoding.sound import cancels, placed_sound


def was_misread(path: Path, by_decord: bool, with_sound: bool) -> bool:
    kind = identify(path)
    if kind in ("heic", "mjpeg"):
        return True
    if kind in IMAGE_KINDS:
        with Image.open(path) as image:
            return has_open_range(image)
    index = frame_index(path)
    with open_container(path) as container:
        stream = main_stream(container)
        best = container.streams.best("video")
        is_other_stream = (
            best is not None and best is not stream and not best.disposition & Disposition.attached_pic
        )
        faults = [
            index.is_mended,
            index.is_gradual,
            is_other_stream,
            has_unusual_colours(stream.codec_context),
            lead(container, stream),
            margins(container, stream),
        ]
        if any(faults):
            return True
        if container.format.name in ASPECT_IN_STREAM:
            is_wrong = _aspect_changes(container, stream)
        else:
            is_unturned = by_decord and format_name(container) != "mov"
            turn = Orientation.of(next(container.decode(stream))) if is_unturned else Orientation()
            is_wrong = turn != Orientation() and not turn.mirrored
    return is_wrong or (with_sound and _sound_was_misread(path))


def _aspect_changes(container: InputContainer, stream: VideoStream) -> bool:
    first = pixel_aspect(stream)
    for packet in video_packets(container, stream):
        if packet.is_keyframe:
            with suppress(av.FFmpegError):
                packet.decode()
                if pixel_aspect(stream.codec_context) != first:
                    return True
    return False


def _sound_was_misread(path: Path) -> bool:
    end, energies = None, np.zeros(2)
    for place, piece in placed_sound(path, 0):
        if end is not None and place != end:
            return True
        end = place + piece.shape[1]
        energies += np.square([piece.mean(0), piece[0]]).sum(1)
    return cancels(*energies)
