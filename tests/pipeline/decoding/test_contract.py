"""What holds whichever decoder is chosen."""

import csv
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from benchmarks.footage import remux
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.pyav_reader import PyAVReader
from pipeline.decoding.views import Source, View
from tests.pipeline.decoding import clips
from tests.pipeline.decoding.clips import CORNERS, OPEN_GOP, number_view, numbered, numbers_in, write_video

QUICK_HEVC = {"preset": "ultrafast", "x265-params": "keyint=12:log-level=none"}
LAYERED_HEVC = {"preset": "ultrafast", "x265-params": "temporal-layers=3:log-level=none"}
QUICK_VPX = {"deadline": "realtime", "cpu-used": "8"}

# A file's name, how it is written, and whether decord reads it itself rather than handing it to PyAV.
KINDS = {
    "h264.mp4": ({}, True),
    "open-gop.mp4": ({"options": OPEN_GOP}, True),
    "ntsc.mkv": ({"rate": Fraction(30000, 1001)}, True),
    "fragmented.mp4": ({"muxing": {"movflags": "frag_keyframe+empty_moov"}}, True),
    "10-bit.mp4": ({"pix_fmt": "yuv420p10le"}, True),
    "vp8.webm": ({"codec": "libvpx", "options": QUICK_VPX}, True),
    "vp9.webm": ({"codec": "libvpx-vp9", "options": QUICK_VPX}, True),
    "no-duration.webm": ({"codec": "libvpx", "options": QUICK_VPX, "muxing": {"live": "1"}}, False),
    "b-frames.avi": ({}, True),
    "open-gop.avi": ({"options": OPEN_GOP}, True),
    "interlaced.ts": ({"options": {"x264-params": "keyint=12:tff=1"}}, False),
    "hevc.mp4": ({"codec": "libx265", "options": QUICK_HEVC}, True),
    "layered-hevc.mp4": ({"codec": "libx265", "options": LAYERED_HEVC}, True),
    "xvid.avi": ({"codec": "mpeg4", "max_b_frames": 2}, True),
    "flash.flv": ({}, True),
    "windows.wmv": ({"codec": "wmv2"}, False),
    "transport.ts": ({}, False),
    "program.mpg": ({"codec": "mpeg2video", "max_b_frames": 2}, False),
    "bare.h264": ({}, False),
    "animated.gif": ({"codec": "gif", "pix_fmt": "rgb8"}, False),
}


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_file_gives_the_frames_asked_for(decoder, decoder_name, tmp_path, name):
    writing, decord_reads_it = KINDS[name]
    source = Source(str(write_video(tmp_path / name, numbered(60), **writing)))
    rate = float(writing.get("rate", 25))

    (sparse,) = decoder.decode(source, [number_view(3)])
    (every,) = decoder.decode(source, [number_view(64)])
    (strided,) = decoder.decode(source, [number_view(2, clip_frames=4, clip_stride=3)])

    assert numbers_in(sparse) == [10, 30, 50]
    assert numbers_in(every) == list(range(60))
    assert numbers_in(strided) == [[9, 12, 15, 18], [39, 42, 45, 48]]
    assert sparse.times[:, 0] == pytest.approx(np.array([10, 30, 50]) / rate, abs=1e-3)
    assert decoder.duration(source) == pytest.approx(60 / rate, abs=2e-3)
    assert sparse.decoder == (decoder_name if decord_reads_it else "pyav")


@pytest.mark.parametrize(("options", "skips"), [(QUICK_HEVC, True), (LAYERED_HEVC, False)])
def test_hevc_frames_are_skipped_only_where_no_layer_may_need_them(tmp_path, monkeypatch, options, skips):
    path = write_video(tmp_path / "hevc.mp4", numbered(12), "libx265", options=options)
    decode, decoded = PyAVReader._decode, []

    def counted(*arguments):
        for frame in decode(*arguments):
            decoded.append(frame)
            yield frame

    monkeypatch.setattr(PyAVReader, "_decode", counted)
    with closing(PyAVReader(path)) as reader:
        assert [number for number, _ in reader.pictures([11])] == [11]
    assert (len(decoded) < 12) == skips


@pytest.mark.parametrize(("name", "codec"), [("uneven.mp4", "libx264"), ("uneven.webm", "libvpx")])
def test_a_variable_frame_rate_is_sampled_by_time(decoder, tmp_path, name, codec):
    milliseconds = [*range(0, 1000, 20), *range(1000, 4000, 200)]
    path = write_video(tmp_path / name, numbered(65), codec, milliseconds=milliseconds)
    (samples,) = decoder.decode(Source(str(path), end=3.6), [number_view(4)])
    assert numbers_in(samples) == [22, 51, 56, 60]
    assert samples.times[:, 0] == pytest.approx([0.44, 1.2, 2.2, 3.0])


def test_a_view_is_the_same_alone_and_among_others(decoder, numbered_clip):
    views = [
        View(3, 32, (32, 32), "bicubic"),
        View(3, 32, (32, 32)),
        View(30, 32, (24, 24), grey=True),
        View(2, (20, 30), (16, 16), clip_frames=16, clip_rate=10),
    ]
    source = Source(str(numbered_clip))
    for view, together in zip(views, decoder.decode(source, views), strict=True):
        (alone,) = decoder.decode(source, [view])
        assert together.pixels.shape == view.shape
        np.testing.assert_array_equal(together.pixels, alone.pixels)
        np.testing.assert_array_equal(together.times, alone.times)


def test_more_threads_give_the_same_frames(decoder_name, numbered_clip):
    with DecoderProcess(decoder_name, threads=3) as threaded:
        (samples,) = threaded.decode(Source(str(numbered_clip)), [number_view(5)])
    assert numbers_in(samples) == [10, 30, 50, 70, 90]


@pytest.mark.parametrize(
    ("start", "end", "frames", "seconds"),
    [(1.0, 2.0, range(25, 50), 1.0), (3.0, 9.0, range(75, 100), 1.0), (None, 0.2, range(5), 0.2)],
)
def test_start_and_end_cut_a_clip(decoder, numbered_clip, start, end, frames, seconds):
    source = Source(str(numbered_clip), start, end)
    (samples,) = decoder.decode(source, [number_view(40)])
    assert numbers_in(samples) == list(frames)
    assert samples.times[samples.mask, 0] == pytest.approx(np.array(frames) / 25)
    assert decoder.duration(source) == pytest.approx(seconds)


@pytest.mark.parametrize("length", [1, 3])
def test_a_short_video_is_padded_and_masked(decoder, tmp_path, length):
    path = write_video(tmp_path / "short.mp4", list(numbered(length + 1))[1:])
    frames, clip = decoder.decode(Source(str(path)), [number_view(5), number_view(2, clip_frames=4)])
    assert numbers_in(frames) == list(range(1, length + 1))
    assert frames.mask.tolist() == [True] * length + [False] * (5 - length)
    assert not frames.pixels[length:].any()
    assert numbers_in(clip) == [[min(number, length) for number in (1, 2, 3, 4)]]


def test_frames_hidden_by_an_edit_list_are_left_out(decoder, numbered_clip, tmp_path):
    path = remux(numbered_clip, tmp_path / "trimmed.mp4", shift=5)
    (samples,) = decoder.decode(Source(str(path)), [number_view(100)])
    assert numbers_in(samples) == list(range(5, 100))
    assert samples.times[0, 0] == 0


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_is_applied_once(decoder, decoder_name, tmp_path, degrees):
    path = write_video(tmp_path / "turned.mp4", [clips.enlarged(CORNERS, 64, 96)] * 2, rotation=degrees)
    upright = np.rot90(clips.enlarged(CORNERS, 64, 96), degrees // 90)
    (samples,) = decoder.decode(Source(str(path)), [View(1, 64, upright.shape[:2])])
    assert np.abs(samples.pixels[0, 0] - upright.astype(int)).mean() < 8
    assert samples.decoder == decoder_name


@pytest.mark.parametrize("degrees", [0, 90])
def test_a_mirrored_video_is_not_taken_for_a_rotated_one(decoder, tmp_path, degrees):
    path = write_video(
        tmp_path / "selfie.mp4", [clips.enlarged(CORNERS)] * 2, rotation=degrees, mirrored=True
    )
    (samples,) = decoder.decode(Source(str(path)), [View(1, (16, 16), (16, 16))])
    expected = np.fliplr(np.rot90(CORNERS, degrees // 90))
    np.testing.assert_array_equal(clips.corners_of(samples.pixels[0, 0]), expected)


@pytest.mark.parametrize("degrees", [0, 90])
def test_wide_pixels_are_made_square(decoder, tmp_path, degrees):
    squeezed = np.zeros((48, 48, 3), np.uint8)
    squeezed[8:40, 16:32] = 255  # a square on screen
    path = write_video(
        tmp_path / "wide.mp4", [squeezed] * 2, sample_aspect_ratio=Fraction(2), rotation=degrees
    )
    (samples,) = decoder.decode(Source(str(path)), [View(1, 48, (48, 48), grey=True)])
    white = samples.pixels[0, 0, :, :, 0] > 127
    assert (white.any(axis=0).sum(), white.any(axis=1).sum()) == (32, 32)


@pytest.mark.parametrize(
    ("colorspace", "stored"), [(1, (63, 102, 240)), (6, (81, 90, 240))], ids=["709", "601"]
)
def test_colours_follow_the_files_own_matrix(decoder, tmp_path, colorspace, stored):
    # Pure red as BT.709 and as BT.601 store it.
    planes = np.broadcast_to(np.array(stored, np.uint8)[:, None, None], (3, 48, 80))
    frame = av.VideoFrame.from_ndarray(planes.copy(), "yuv444p")
    with av.open(str(tmp_path / "red.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, height=48, width=80, pix_fmt="yuv444p")
        stream.codec_context.colorspace = frame.colorspace = colorspace
        container.mux(stream.encode(frame) + stream.encode())
    (samples,) = decoder.decode(Source(str(tmp_path / "red.mp4")), [View(1, 8, (8, 8))])
    assert samples.pixels[0, 0, 4, 4].tolist() == pytest.approx([255, 0, 0], abs=4)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_resizing_is_antialiased_like_pillow(decoder, tmp_path, interpolation):
    noise = np.random.default_rng(0).integers(0, 256, (96, 160, 1), np.uint8).repeat(3, axis=2)
    path = write_video(tmp_path / "noise.mp4", [noise] * 2, options={"qp": "0"})
    (samples,) = decoder.decode(Source(str(path)), [View(1, 24, (24, 24), interpolation)])
    resized = Image.fromarray(noise).resize((40, 24), Image.Resampling[interpolation.upper()])
    assert np.abs(samples.pixels[0, 0] - np.asarray(resized, int)[:, 8:32]).mean() < 1.5


@pytest.mark.parametrize(
    "name", ["-dash.mp4", 'it\'s "café" ; $x.mp4', "%03d.mp4", "concat:a|b.mp4", "a.jpg"]
)
def test_file_names_are_not_read_as_urls_or_options(decoder, numbered_clip, tmp_path, monkeypatch, name):
    (tmp_path / name).write_bytes(numbered_clip.read_bytes())
    monkeypatch.chdir(tmp_path)
    assert numbers_in(decoder.decode(Source(name), [number_view(1)])[0]) == [50]


def test_odd_public_videos_give_their_frames_and_upright_size(decoder, real_data):
    folder = real_data / "odd-videos"
    rows = list(csv.DictReader((folder / "expected.tsv").read_text().splitlines(), delimiter="\t"))
    found = {}
    for row in rows:
        (samples,) = decoder.decode(Source(str(folder / row["file"])), [View(400, 8, (8, 8))])
        found[row["file"]] = (len(set(samples.times[samples.mask, 0])), *samples.source_size)
    assert len(rows) == 16
    assert found == {row["file"]: (int(row["frames"]), int(row["height"]), int(row["width"])) for row in rows}
