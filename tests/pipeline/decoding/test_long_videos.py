import re
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.footage import remux
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.pyav_reader import PyAVReader
from pipeline.decoding.reading import read_samples
from pipeline.decoding.views import Source
from tests.pipeline.decoding.clips import OPEN_GOP, number_view, numbered, numbers_in, write_video

LOOP = 251  # a prime, so that a seek that lands on the wrong key frame shows another number
REPEATS = 144  # two hours at 5 frames a second


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("long") / "loop.mp4", numbered(LOOP), rate=5)


@pytest.fixture(scope="module")
def two_hours(loop):
    return remux(loop, loop.with_name("two-hours.mp4"), REPEATS)


def centres(count, frames):
    return [(2 * sample + 1) * frames // (2 * count) % LOOP for sample in range(count)]


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_two_hours_take_the_memory_of_a_short_video(decoder_name, loop, two_hours):
    with DecoderProcess(decoder_name) as decoder:
        decoder.decode(Source(str(loop)), [number_view(7)])
        before = peak_megabytes(decoder.pid)
        (samples,) = decoder.decode(Source(str(two_hours)), [number_view(7)])
        assert peak_megabytes(decoder.pid) - before < 30  # the frames alone come to 400
    assert numbers_in(samples) == centres(7, LOOP * REPEATS)
    assert samples.decoder == decoder_name


def test_a_clip_is_cut_from_deep_in_a_long_video(decoder, two_hours):
    (samples,) = decoder.decode(Source(str(two_hours), 7000, 7001), [number_view(8)])
    assert numbers_in(samples) == [number % LOOP for number in range(35000, 35005)]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".flv"])
def test_only_the_packets_near_the_samples_are_read(loop, tmp_path, monkeypatch, suffix):
    path = remux(loop, tmp_path / f"long{suffix}", repeats=20)
    labelled_packets, read = PyAVReader._labelled_packets, []

    def counted(reader):
        for packet in labelled_packets(reader):
            read.append(packet.pts)
            yield packet

    monkeypatch.setattr(PyAVReader, "_labelled_packets", counted)
    (samples,) = read_samples(Source(str(path)), [number_view(3)], "pyav")
    assert numbers_in(samples) == centres(3, LOOP * 20)
    assert 0 < len(read) < 600


@pytest.mark.parametrize(
    ("name", "writing"),
    [
        ("b-frames.avi", {}),
        ("xvid.avi", {"codec": "mpeg4", "max_b_frames": 2}),
        ("program.mpg", {"codec": "mpeg2video", "max_b_frames": 2}),
        ("live.webm", {"codec": "libvpx", "options": {"deadline": "realtime"}, "muxing": {"live": "1"}}),
        ("bare.h264", {}),
    ],
)
def test_distant_frames_are_right_where_seeking_is_awkward(decoder, tmp_path, name, writing):
    path = write_video(tmp_path / name, numbered(700), **writing)
    assert numbers_in(decoder.decode(Source(str(path)), [number_view(2)])[0]) == [175, 525]


@pytest.mark.parametrize(
    ("name", "writing"),
    [
        ("h264.avi", {"options": OPEN_GOP}),
        ("bare.h264", {"options": OPEN_GOP}),
        ("xvid.avi", {"codec": "mpeg4", "max_b_frames": 2}),
        ("dvd.mpg", {"codec": "mpeg2video", "max_b_frames": 2}),
    ],
)
def test_open_gops_without_display_times_give_the_exact_frames(pyav, tmp_path, name, writing):
    source = Source(str(write_video(tmp_path / name, numbered(700), **writing)))
    for count in (19, 700):
        expected = (2 * np.arange(count) + 1) * 700 // (2 * count)
        assert numbers_in(pyav.decode(source, [number_view(count)])[0]) == expected.tolist()
