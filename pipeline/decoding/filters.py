"""Cropping and deinterlacing of decoded frames, with FFmpeg's filters."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby

import av
import av.filter

NumberedFrames = Iterator[tuple[int, av.VideoFrame]]


def _graph(frame: av.VideoFrame, name: str, arguments: str) -> av.filter.Graph:
    """Return a graph of one filter, for frames of the same size and format as `frame`."""
    graph = av.filter.Graph()
    source = graph.add(
        "buffer",
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
        f":colorspace={frame.colorspace}:range={frame.color_range}",
    )
    graph.link_nodes(source, graph.add(name, arguments), graph.add("buffersink")).configure()
    return graph


def _filtered(frame: av.VideoFrame, name: str, arguments: str) -> av.VideoFrame:
    graph = _graph(frame, name, arguments)
    graph.vpush(frame)
    return graph.vpull()


def cropped(frame: av.VideoFrame, margins: Sequence[int]) -> av.VideoFrame:
    """Return the frame without its left, right, top and bottom margins."""
    if not margins:
        return frame
    left, right, top, bottom = margins
    return _filtered(frame, "crop", f"iw-{left + right}:ih-{top + bottom}:{left}:{top}:exact=1")


def with_scalable_fields(frame: av.VideoFrame) -> av.VideoFrame:
    """Mark an interlaced frame as progressive if its fields have unequal numbers of chroma rows.

    FFmpeg's scaler takes one field at a time, and refuses such a frame, as of 486 lines in 4:2:0.
    """
    if not (frame.interlaced_frame and frame.format.chroma_height(frame.height) % 2):
        return frame
    return _filtered(frame, "setfield", "prog")


def deinterlaced(frames: NumberedFrames) -> NumberedFrames:
    """Yield one progressive frame for each of the consecutive frames."""

    def layout(numbered: tuple[int, av.VideoFrame]) -> tuple[bool, int, int, str]:
        _, frame = numbered
        return frame.interlaced_frame, frame.width, frame.height, frame.format.name

    # A broadcast can switch between layouts, and a graph takes only one.
    for (is_interlaced, *_), run in groupby(frames, layout):
        convert = _deinterlace_run if is_interlaced else iter
        yield from convert(run)


def _deinterlace_run(frames: NumberedFrames) -> NumberedFrames:
    first = next(frames)
    graph = _graph(first[1], "bwdif", "mode=send_frame")
    numbers: deque[int] = deque()  # The filter returns a frame only after it has seen the next one.
    for number, frame in chain([first], frames):
        numbers.append(number)
        graph.vpush(frame)
        with suppress(BlockingIOError):
            progressive = graph.vpull()
            yield numbers.popleft(), progressive
    graph.vpush(None)
    for number in numbers:
        yield number, graph.vpull()
