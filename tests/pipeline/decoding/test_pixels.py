"""Untagged colours and transparency look as they do in a player."""

import av
import numpy as np
import pytest
from PIL import Image

from benchmarks.footage import pan
from pipeline.decoding.views import Source, View

RED_IN_709, RED_IN_601 = (63, 102, 240), (81, 90, 240)
WHOLE = View(2, (48, 80), (48, 80))


def write_frames(path, frame, codec, pixel_format, options=None, **tags):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            codec, 25, options, width=frame.width, height=frame.height, pix_fmt=pixel_format
        )
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for number in range(3):
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)


@pytest.mark.parametrize(
    ("width", "height", "tag", "stored"),
    [
        (1280, 720, 2, RED_IN_709),
        (720, 1280, 2, RED_IN_709),
        (1280, 536, 2, RED_IN_709),
        (960, 720, 2, RED_IN_709),
        (720, 576, 2, RED_IN_601),
        (480, 640, 2, RED_IN_601),
        (1280, 720, 6, RED_IN_601),
        (1280, 720, 12, RED_IN_709),
    ],
)
def test_the_matrix_of_untagged_video_follows_its_size(decoder, tmp_path, width, height, tag, stored):
    frame = av.VideoFrame(width, height, "yuv420p")
    for plane, value in zip(frame.planes, stored, strict=True):
        np.frombuffer(plane, np.uint8)[:] = value
    path = write_frames(
        tmp_path / "a.mp4", frame, "libx264", "yuv420p", {"preset": "ultrafast"}, colorspace=tag
    )
    [samples] = decoder.decode(Source(path), [WHOLE])
    assert samples.pixels[0, 0, 4, 4].tolist() == pytest.approx([255, 0, 0], abs=4)


@pytest.mark.parametrize(
    ("pixel_format", "size", "tags"),
    [
        ("yuv420p", (720, 1280), {}),
        ("yuv420p", (1278, 718), {"color_range": 2}),
        ("yuv444p", (481, 853), {"colorspace": 1}),
        ("yuv420p10le", (720, 1280), {"colorspace": 9, "color_primaries": 9, "color_trc": 18}),
        ("bgr0", (720, 1280), {}),
    ],
)
def test_a_scan_of_large_frames_shows_what_a_view_does(decoder, tmp_path, pixel_format, size, tags):
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(next(pan(0, 1, size))), "rgb24")
    source = Source(write_frames(tmp_path / "a.mkv", frame, "ffv1", pixel_format, **tags))
    scanned = decoder.scan(source, 192, lambda scan: list(scan.blocks))[0][0]
    [samples] = decoder.decode(source, [View(1, scanned.shape[:2], scanned.shape[:2])])
    assert np.abs(samples.pixels[0, 0] - scanned.astype(int)).mean() < 1.5


def test_interlaced_video_with_an_odd_number_of_chroma_rows_is_scaled(decoder, tmp_path):
    frame = av.VideoFrame.from_ndarray(np.full((486, 720, 3), (200, 40, 40), np.uint8), "rgb24")
    path = write_frames(tmp_path / "a.ts", frame, "mpeg2video", "yuv420p", {"flags": "+ildct+ilme"})
    with av.open(path) as file:
        assert next(file.decode()).interlaced_frame
    [samples] = decoder.decode(Source(path), [WHOLE])
    assert samples.pixels[0, 0, 4, 4].tolist() == pytest.approx([200, 40, 40], abs=4)


def overlay():
    """Return a blue picture whose thirds are transparent, half transparent and opaque."""
    pixels = np.full((48, 80, 4), (0, 0, 200, 0), np.uint8)
    pixels[16:, :, 3], pixels[32:, :, 3] = 128, 255
    return pixels


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("prores.mov", "prores_ks", "yuva444p10le"),
        ("animation.mov", "qtrle", "argb"),
        ("png.mov", "png", "rgba"),
        ("vp9.webm", "libvpx-vp9", "yuva420p"),
        ("vp8.webm", "libvpx", "yuva420p"),
        ("ffv1.mkv", "ffv1", "yuva420p"),
        ("raw.avi", "rawvideo", "bgra"),
    ],
)
def test_alpha_is_composited_on_white(decoder, tmp_path, name, codec, pixel_format):
    frame = av.VideoFrame.from_ndarray(overlay(), "rgba")
    path = write_frames(tmp_path / name, frame, codec, pixel_format, {"auto-alt-ref": "0"})
    [samples] = decoder.decode(Source(path), [WHOLE])
    expected = [[255, 255, 255], [127, 127, 227], [0, 0, 200]]
    assert np.abs(samples.pixels[:, 0, 8::16, 40].astype(int) - expected).max() <= 6


def test_a_transparent_gif_is_composited_on_white(decoder, tmp_path):
    first, second = Image.fromarray(overlay()), Image.fromarray(overlay()[::-1])
    first.save(path := tmp_path / "a.gif", save_all=True, append_images=[second], duration=100, disposal=2)
    [samples] = decoder.decode(Source(path), [WHOLE])
    assert samples.pixels[:, 0, 8, 40].tolist() == [[255, 255, 255], [0, 0, 200]]


def test_an_unused_fourth_byte_is_not_alpha(decoder, tmp_path):
    frame = av.VideoFrame.from_ndarray(np.full((48, 80, 4), (0, 0, 200, 0), np.uint8), "rgba")
    path = write_frames(tmp_path / "capture.avi", frame, "rawvideo", "bgra")
    assert decoder.decode(Source(path), [WHOLE])[0].pixels[0, 0, 8, 40].tolist() == pytest.approx(
        [0, 0, 200], abs=2
    )
