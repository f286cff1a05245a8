"""Halves a frame's sides with OpenCV, in a fraction of the time that FFmpeg's scaler needs to read it."""

import re

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane

PLANAR_YUV = re.compile(r"yuvj?4\d\dp(1\dle)?")

cv2.setNumThreads(0)  # A plane is too little work to share, and the decoder has the other cores.


def _values(plane: VideoPlane, dtype: type) -> np.ndarray:
    """Return a view (row, column) of the plane, without the padding of its rows."""
    return np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1)[:, : plane.width]


def halved(frame: av.VideoFrame, times: int) -> av.VideoFrame:
    """Return the frame halved so many times. A format other than planar YUV stays as it is."""
    if not PLANAR_YUV.fullmatch(frame.format.name) or frame.planes[0].line_size < 0:
        return frame
    smaller = av.VideoFrame(frame.width >> times, frame.height >> times, frame.format.name)
    smaller.colorspace, smaller.color_range = frame.colorspace, frame.color_range
    smaller.color_trc, smaller.color_primaries = frame.color_trc, frame.color_primaries
    dtype = np.uint8 if frame.format.components[0].bits == 8 else np.uint16
    for source, target in zip(frame.planes, smaller.planes, strict=True):
        values = _values(source, dtype)
        for remaining in reversed(range(times)):  # At half the size, each pixel is the mean of four.
            values = cv2.resize(values, (target.width << remaining, target.height << remaining))
        _values(target, dtype)[:] = values
    return smaller
