"""Each bad file is reported as what it is, and a file that only looks bad is read."""

import os
import struct
import zlib

import av
import numpy as np
import pytest
from PIL import Image

from benchmarks.footage import remux
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.views import Source
from tests.pipeline.decoding.clips import number_view, numbered, numbers_in, write_sound, write_video


def cause_of(decoder, path, **times):
    with pytest.raises(DecodeError) as caught:
        decoder.decode(Source(str(path), **times), [number_view(8)])
    assert str(caught.value).startswith(f"{caught.value.cause}: ")
    return caught.value.cause


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", Cause.EMPTY),
        (b"Sorry, this video is not available.\n" * 40, Cause.NOT_MEDIA),
        (b"<!DOCTYPE html><title>Not found</title>", Cause.NOT_MEDIA),
        (bytes(5000), Cause.NOT_MEDIA),
        (b"\x89PNG" + bytes(100), Cause.DAMAGED),
        (b"\0\0\0\x18ftypheic" + bytes(100), Cause.DAMAGED),
        (b"version https://git-lfs.github.com/spec/v1\n", Cause.NOT_MEDIA),
    ],
    ids=["empty", "text", "page", "zeros", "bad image", "heic", "pointer"],
)
def test_other_content_under_a_videos_name(decoder, tmp_path, content, cause):
    (tmp_path / "clip.mp4").write_bytes(content)
    assert cause_of(decoder, tmp_path / "clip.mp4") == cause


def test_only_regular_local_files_are_opened(decoder, numbered_clip, tmp_path):
    os.mkfifo(tmp_path / "pipe.mp4")
    assert cause_of(decoder, tmp_path / "pipe.mp4") == Cause.NOT_MEDIA
    assert cause_of(decoder, tmp_path) == Cause.NOT_MEDIA
    assert cause_of(decoder, tmp_path / "absent.mp4") == Cause.MISSING
    assert cause_of(decoder, numbered_clip.as_uri()) == Cause.MISSING
    assert cause_of(decoder, f"concat:{numbered_clip}") == Cause.MISSING


@pytest.mark.parametrize(
    ("name", "playlist"),
    [
        ("list.mp4", "ffconcat version 1.0\nfile part.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\npart.ts\n#EXT-X-ENDLIST\n"),
    ],
)
@pytest.mark.parametrize("tag", [b"", b"ID3\x03\0\0\0\0\0\x0a" + bytes(10)], ids=["plain", "tagged"])
def test_a_playlist_is_not_followed(decoder, tmp_path, name, playlist, tag):
    write_video(tmp_path / "part.ts", numbered(25))
    (tmp_path / name).write_bytes(tag + playlist.encode())  # FFmpeg looks past a leading ID3 tag
    assert cause_of(decoder, tmp_path / name) == Cause.NOT_MEDIA


@pytest.mark.parametrize("name", ["index-last.mp4", "index-first.mp4", "a.avi", "a.mkv", "a.flv", "a.wmv"])
def test_a_cut_off_video_is_truncated(decoder, tmp_path, name):
    muxing = {"movflags": "faststart"} if name == "index-first.mp4" else {}
    path = write_video(tmp_path / name, numbered(100), muxing=muxing)
    os.truncate(path, path.stat().st_size * 2 // 3)
    assert cause_of(decoder, path) == Cause.TRUNCATED


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_a_cut_off_image_is_truncated(pyav, tmp_path, name):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(tmp_path / name)
    os.truncate(tmp_path / name, (tmp_path / name).stat().st_size // 2)
    assert cause_of(pyav, tmp_path / name) == Cause.TRUNCATED


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "aac"), ("a.wav", "pcm_s16le"), ("a.mkv", "aac")])
def test_sound_alone_is_audio_only(decoder, tmp_path, name, codec):
    assert cause_of(decoder, write_sound(tmp_path / name, codec)) == Cause.AUDIO_ONLY


def test_a_start_past_the_end_is_refused(decoder, numbered_clip):
    assert cause_of(decoder, numbered_clip, start=5.0) == Cause.BAD_TIMES


def test_oversized_frames_are_refused_from_the_header(decoder, tmp_path):
    (tmp_path / "huge.y4m").write_bytes(b"YUV4MPEG2 W10000 H10000 F25:1 C420\nFRAME\n")
    header = b"IHDR" + struct.pack(">IIBBBBB", 20000, 20000, 8, 2, 0, 0, 0)
    chunks = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    Image.new("L", (5000, 2)).save(tmp_path / "sliver.png")
    for name in ("huge.y4m", "huge.png", "sliver.png"):
        assert cause_of(decoder, tmp_path / name) == Cause.TOO_LARGE


def test_a_header_that_overstates_the_length_is_not_believed(decoder, tmp_path):
    path = write_video(tmp_path / "boastful.avi", numbered(30), "mpeg4")
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.index(b"avih") + 24, 43)
    struct.pack_into("<I", content, content.index(b"strh") + 40, 43)
    path.write_bytes(content)
    with av.open(str(path)) as container:
        assert container.streams.video[0].frames == 43
    assert numbers_in(decoder.decode(Source(str(path)), [number_view(3)])[0]) == [5, 15, 25]


def test_bytes_after_the_end_are_no_truncation(decoder, numbered_clip, tmp_path):
    (tmp_path / "trailer.mp4").write_bytes(numbered_clip.read_bytes() + b"written by a camera")
    assert numbers_in(decoder.decode(Source(str(tmp_path / "trailer.mp4")), [number_view(1)])[0]) == [50]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_tags_that_are_not_utf8_do_no_harm(pyav, tmp_path, name):
    path = write_video(tmp_path / name, numbered(30), "mpeg4", title="cafe creme")
    assert path.read_bytes().count(b"cafe creme") == 2
    path.write_bytes(path.read_bytes().replace(b"cafe creme", "café crème".encode("latin-1")))
    assert numbers_in(pyav.decode(Source(str(path)), [number_view(3)])[0]) == [5, 15, 25]


def with_ruined_packets(source, target, places):
    content = bytearray(source.read_bytes())
    with av.open(str(source)) as container:
        for place, packet in enumerate(container.demux(video=0)):
            if place in places:
                content[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    target.write_bytes(content)
    return target


@pytest.mark.parametrize("lost", [49, 50])
def test_a_lost_frame_is_replaced_by_the_next_and_timed_as_such(pyav, numbered_clip, tmp_path, lost):
    # Both are B-frames, which are stored one place later than they are shown.
    path = with_ruined_packets(numbered_clip, tmp_path / "scratched.mp4", [lost + 1])
    (samples,) = pyav.decode(Source(str(path), lost / 25, (lost + 1) / 25), [number_view(1)])
    (every,) = pyav.decode(Source(str(path)), [number_view(100)])
    assert numbers_in(samples) == [numbers_in(every)[lost]] == [lost + 1]
    assert samples.times[0, 0] == pytest.approx((lost + 1) / 25)


def test_a_long_run_of_lost_frames_is_damage(decoder, numbered_clip, tmp_path):
    path = with_ruined_packets(numbered_clip, tmp_path / "ruined.mp4", range(24, 100))
    assert cause_of(decoder, path) == Cause.DAMAGED


def test_a_file_replaced_under_one_name_is_read_anew(pyav, numbered_clip, tmp_path):
    for repeats in (1, 2):
        path = remux(numbered_clip, tmp_path / "clip.mp4", repeats)
        assert pyav.duration(Source(str(path))) == pytest.approx(4 * repeats)
