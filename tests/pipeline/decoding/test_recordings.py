"""Files as cameras, recorders and editors write them give the frames, times and sound that a player does."""

import io
import struct
import sys
from fractions import Fraction

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from benchmarks.footage import remux
from pipeline.decoding.colour import BT_2020, HLG, PQ, TO_BT_709, YCGCO
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.reading import read_samples
from pipeline.decoding.sound import read_wave
from pipeline.decoding.views import SAMPLE_RATE, Source, View
from tests.pipeline.decoding.clips import (
    CORNERS,
    H264,
    corners_of,
    enlarged,
    number_view,
    numbered,
    numbers_in,
    tone,
    write_video,
    write_with_sound,
)

pytestmark = pytest.mark.slow

FRAMES = list(numbered(80))
WHOLE = View(1, (48, 80), (48, 80))
COLOURS = enlarged(np.array([[[200, 40, 40], [40, 180, 60]], [[40, 60, 200], [128, 128, 128]]], np.uint8))


def write_planes(path, planes, pixel_format, **tags):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 25, width=80, height=48, pix_fmt=pixel_format)
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        frame = av.VideoFrame(80, 48, pixel_format)
        for plane, values in zip(frame.planes, planes, strict=True):
            np.frombuffer(plane, values.dtype).reshape(48, -1)[:, :80] = values
        container.mux(stream.encode(frame) + stream.encode())
    return path


def write_parts(path, pictures, sounds, start=0):
    """Ten frames a second from `start`, and pieces of sound, each a time and an array (channel, sample)."""
    with av.open(str(path), "w") as container:
        layout = ("mono", "stereo")[len(sounds[0][1]) - 1]
        video = container.add_stream("libx264", 10, options=H264, width=80, height=48)
        audio = container.add_stream("pcm_s16le", SAMPLE_RATE, layout=layout)
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts = 10 * start + number
            container.mux(video.encode(frame))
        container.mux(video.encode())
        for time, wave in sounds:
            sound = av.AudioFrame.from_ndarray(
                (wave.T * 2**15).astype(np.int16).reshape(1, -1), "s16", layout
            )
            sound.pts, sound.sample_rate = time * SAMPLE_RATE, SAMPLE_RATE
            container.mux(audio.encode(sound))
    return path


@pytest.mark.parametrize("starts", [(0, 0), (0, 20), (500, 0), (0, 90_000)])
def test_joined_streams_play_one_after_the_other(decoder, tmp_path, starts):
    parts = (write_video(tmp_path / "part.mp4", FRAMES[n : n + 40]) for n in (0, 40))
    shifted = (
        remux(part, tmp_path / "part.ts", shift=-9 - start) for part, start in zip(parts, starts, strict=True)
    )
    (path := tmp_path / "joined.ts").write_bytes(b"".join(file.read_bytes() for file in shifted))
    assert numbers_in(decoder.decode(Source(path), [number_view(8)])[0]) == list(range(5, 80, 10))
    assert numbers_in(decoder.decode(Source(path, 1.4, 1.8), [number_view(20)])[0]) == list(range(35, 45))
    assert decoder.duration(Source(path)) == pytest.approx(3.2)


def test_the_sound_of_joined_streams_follows_too(tmp_path):
    parts = [write_with_sound(tmp_path / "part.ts", level * tone(440, 2)).read_bytes() for level in (0, 1)]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(parts))
    assert np.abs(read_wave(path, 0.6, 1)).max() < 0.01 < 0.2 < np.abs(read_wave(path, 3, 0.5)).max()


def test_a_repeated_timestamp_leaves_the_other_times_alone(decoder, tmp_path):
    source = write_video(tmp_path / "plain.webm", FRAMES[:40], "libvpx", milliseconds=range(0, 4000, 100))
    with av.open(str(source)) as reading, av.open(str(path := tmp_path / "repeated.webm"), "w") as writing:
        stream = writing.add_stream_from_template(reading.streams.video[0])
        for packet in (candidate for candidate in reading.demux() if candidate.size):
            packet.pts = packet.dts = 400 if packet.pts == 500 else packet.pts
            packet.stream = stream
            writing.mux(packet)
    assert numbers_in(decoder.decode(Source(path, 2, 3), [number_view(20)])[0]) == list(range(20, 30))


def test_times_count_from_the_start_of_the_file(decoder, tmp_path):
    path = write_parts(
        tmp_path / "late.mkv", FRAMES[:20], [(0, 0 * tone(9, 3)[None]), (3, tone(440, 1)[None])], start=2
    )
    assert numbers_in(decoder.decode(Source(path, 3, 4), [number_view(20)])[0]) == list(range(10, 20))
    assert numbers_in(decoder.decode(Source(path, 0, 1), [number_view(4)])[0]) == [0]
    assert numbers_in(decoder.decode(Source(path), [number_view(2)])[0]) == [5, 15]
    assert not read_wave(path, 2, 0.9).any() and read_wave(path, 3, 1).max() > 0.2


@pytest.mark.parametrize("suffix", ["mp4", "ts", "mkv"])
def test_intra_refresh(decoder, tmp_path, suffix):
    options = {"x264-params": "keyint=12:intra-refresh=1:bframes=0:scenecut=0"}
    path = write_video(tmp_path / f"refresh.{suffix}", FRAMES, options=options)
    for first in (24, 50, 73):
        source = Source(path, first / 25, (first + 3) / 25)
        assert numbers_in(decoder.decode(source, [number_view(3)])[0]) == [first, first + 1, first + 2]


def test_a_palette_reaches_every_frame(decoder, tmp_path):
    palette = np.zeros((256, 4), np.uint8)
    palette[1] = 255
    with av.open(str(path := tmp_path / "palette.avi"), "w") as container:
        stream = container.add_stream("rawvideo", 25, width=80, height=48, pix_fmt="pal8")
        for picture in FRAMES[:20]:
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray((picture[..., 0] // 255, palette), "pal8"))
            )
    assert numbers_in(decoder.decode(Source(path), [number_view(2)])[0]) == [5, 15]


def test_a_stream_of_jpegs_is_a_video(decoder, tmp_path):
    with (path := tmp_path / "camera.mjpg").open("wb") as file:
        for picture in FRAMES[:20]:
            Image.fromarray(picture).save(content := io.BytesIO(), "jpeg")
            file.write(content.getvalue())
    assert numbers_in(decoder.decode(Source(path), [number_view(2)])[0]) == [5, 15]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_still_first_track_is_passed_over(decoder, tmp_path, suffix):
    with av.open(str(path := tmp_path / f"cover.{suffix}"), "w") as container:
        still = container.add_stream("mjpeg", 25, width=160, height=96, pix_fmt="yuvj420p")
        moving = container.add_stream("libx264", 25, options=H264, width=80, height=48)
        for stream, pictures in ((still, [COLOURS]), (moving, FRAMES[:20])):
            for picture in pictures:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            container.mux(stream.encode())
    assert numbers_in(decoder.decode(Source(path), [number_view(2)])[0]) == [5, 15]


@pytest.mark.parametrize("threads", [1, 2])
def test_each_frame_has_its_own_aspect(tmp_path, threads):
    white = [np.full((48, 48, 3), 255, np.uint8)] * 12
    parts = [
        write_video(tmp_path / "part.ts", white, sample_aspect_ratio=Fraction(n)).read_bytes() for n in (1, 2)
    ]
    (path := tmp_path / "broadcast.ts").write_bytes(b"".join(parts))
    [samples] = read_samples(Source(path), [View(24, 48, (48, 96))], "pyav", threads)
    assert (samples.pixels[:, 0, 24, :, 0] > 127).sum(1).tolist() == [48] * 12 + [96] * 12


def add_to_sample_entry(path, box):
    content = bytearray(path.read_bytes())
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        start = content.index(name, content.rindex(b"moov")) - 4
        size = int.from_bytes(content[start : start + 4])
        content[start : start + 4] = (size + len(box)).to_bytes(4)
    path.write_bytes(content[: start + size] + box + content[start + size :])


def write_dolby_vision(path, profile, compatibility):
    record = struct.pack(">BBHB19x", 1, 0, profile << 9 | 1 << 3 | 0b101, compatibility << 4)
    add_to_sample_entry(write_video(path, FRAMES[:3]), struct.pack(">I4s", 32, b"dvcC") + record)
    return path


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_dolby_vision_is_read_only_if_it_has_a_compatible_base_layer(decoder, tmp_path, suffix):
    phone = remux(write_dolby_vision(tmp_path / "8.mp4", 8, 4), tmp_path / f"phone.{suffix}")
    assert numbers_in(decoder.decode(Source(phone), [number_view(1)])[0]) == [1]
    streamed = write_dolby_vision(tmp_path / "5.mp4", 5, 0)
    with pytest.raises(DecodeError, match="unsupported: it is Dolby Vision profile 5"):
        decoder.decode(Source(streamed if suffix == "mp4" else remux(streamed, tmp_path / "5.mkv")), [WHOLE])


def test_a_matrix_that_cannot_be_converted_is_refused(decoder, tmp_path):
    with pytest.raises(DecodeError, match="unsupported: its colours are coded in ICtCp"):
        decoder.decode(Source(write_video(tmp_path / "a.mp4", FRAMES[:3], colorspace=14)), [WHOLE])


def test_only_the_clean_aperture_is_shown(decoder, tmp_path):
    picture = np.pad(enlarged(CORNERS), [(0, 0), (16, 0), (0, 0)])
    path = write_video(tmp_path / "edges.mov", [picture] * 3)
    add_to_sample_entry(path, struct.pack(">I4s8i", 40, b"clap", 80, 1, 48, 1, 8, 1, 0, 1))
    [samples] = decoder.decode(Source(path), [WHOLE])
    assert samples.source_size == (48, 80) and (corners_of(samples.pixels[0, 0]) == CORNERS).all()


@pytest.mark.parametrize("rotation", [90, 180])
def test_rotation_in_matroska(decoder, tmp_path, rotation):
    path = write_video(tmp_path / "turned.mkv", [enlarged(CORNERS)] * 3, rotation=rotation)
    [samples] = decoder.decode(Source(path), [WHOLE])
    assert (corners_of(samples.pixels[0, 0]) == np.rot90(CORNERS, rotation // 90)).all()


def assert_has_the_colours(decoder, path):
    pixels = decoder.decode(Source(path), [WHOLE])[0].pixels[0, 0].astype(int)
    assert np.abs(pixels - COLOURS)[12::24, 20::40].max() <= 6


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_standard_colours_in_hdr_come_back(decoder, tmp_path, transfer):
    light = 203 * (COLOURS / 255) ** 2.4 @ np.linalg.inv(TO_BT_709).T
    weights = [0.2627, 0.678, 0.0593]
    if transfer == PQ:
        power = (light / 10_000) ** (2610 / 16384)
        signal = ((3424 + 77216 * power) / (4096 + 76544 * power)) ** (2523 / 32)
    else:
        scene = light / 1000 * (light / 1000 @ weights)[..., None] ** (-1 / 6)
        signal = np.where(
            scene <= 1 / 12, (3 * scene) ** 0.5, 0.17883 * np.log(abs(12 * scene - 0.28467)) + 0.55991
        )
    luma = signal @ weights
    planes = [64 + 876 * luma, *(512 + 896 * (signal[..., n] - luma) / (2 - 2 * weights[n]) for n in (2, 0))]
    tags = {"color_trc": transfer, "colorspace": BT_2020, "color_primaries": BT_2020, "color_range": 1}
    path = write_planes(tmp_path / "hdr.mkv", np.round(planes).astype(np.uint16), "yuv444p10le", **tags)
    assert_has_the_colours(decoder, path)


def test_ycgco(decoder, tmp_path):
    planes = COLOURS @ np.array([[1, -1, 2], [2, 2, 0], [1, -1, -2]]) / 4 + [0, 128, 128]
    planes = planes.round().astype(np.uint8).transpose(2, 0, 1)
    assert_has_the_colours(
        decoder, write_planes(tmp_path / "a.mkv", planes, "yuv444p", colorspace=YCGCO, color_range=2)
    )


def test_sound_after_a_gap_keeps_its_time(tmp_path):
    path = write_parts(tmp_path / "gap.mkv", FRAMES[:50], [(0, tone(440, 1)[None]), (4, tone(440, 1)[None])])
    assert (np.abs(read_wave(path, 0, 5)).reshape(5, -1).max(1) > 0.2).tolist() == [1, 0, 0, 0, 1]


@pytest.mark.parametrize("sign", [1, -1])
def test_an_inverted_channel_does_not_cancel_the_other(tmp_path, sign):
    path = write_parts(
        tmp_path / "stereo.mkv", FRAMES[:10], [(0, np.stack([tone(440, 1), sign * tone(440, 1)]))]
    )
    assert read_wave(path, 0, 1).max() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    "values, dtype",
    [((0, 0.5, 1), "f4"), ((0, 128, 255), "i4"), ((-1e6, 1e3, 1e6), "i4"), ((np.nan, 1e3, 2e3), "f4")],
)
def test_tiff_with_no_stated_white(pyav, tmp_path, values, dtype):
    Image.fromarray(np.array([values] * 3, dtype)).save(path := tmp_path / "scan.tif")
    [samples] = pyav.decode(Source(path), [View(1, 3, (3, 3))])
    assert samples.pixels[0, 0, 0, :, 0].tolist() == [0, 0 if np.isnan(values[0]) else 128, 255]


def test_heic_is_read_upright_or_names_the_install_command(pyav, tmp_path, monkeypatch):
    image = Image.fromarray(np.rot90(enlarged(CORNERS, 96, 160)))
    image.getexif()[0x0112] = 6
    pillow_heif.from_bytes("RGB", image.size, image.tobytes()).save(
        path := tmp_path / "a.HEIC", exif=image.getexif().tobytes()
    )
    [samples] = pyav.decode(Source(path), [WHOLE])
    assert samples.source_size == (96, 160) and (corners_of(samples.pixels[0, 0]) == CORNERS).all()
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(DecodeError, match="pip install pillow-heif"):
        read_samples(Source(path), [WHOLE], "pyav")
