"""Each timeline is read back, and FFmpeg cuts the source at its times."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlparse
from xml.etree import ElementTree

import numpy as np
import opentimelineio as otio
import pytest
from PIL import Image

from pipeline.decoding.sampling import written_time
from pipeline.exporting.timelines import write_timelines
from pipeline.retrieval.shots import IndexedShot
from pipeline.runtime.errors import PipelineError
from tests.pipeline.decoding.clips import BITS, numbered, tone, write_sound, write_video, write_with_sound

FILM, NTSC, FAST = (Fraction(frames, 1001) for frames in (24_000, 30_000, 60_000))
# With each rate and start timecode come the frames from midnight to that timecode, and the timecode 37 later.
SOURCES = {
    "23.976": (FILM, "01:00:00:00", 86_400, "01:00:01:13"),
    "25": (Fraction(25), "10:59:59:10", 989_985, "11:00:00:22"),
    "29.97 drop-frame": (NTSC, "01:00:59;00", 109_662, "01:01:00;09"),
    "29.97": (NTSC, "01:00:59:00", 109_770, "01:01:00:07"),
    "59.94": (FAST, "02:00:59;40", 435_148, "02:01:00;21"),
}
CAPTION = 'A <b> & "café"\n002  AX V C 00:00:00:00 00:00:01:00 00:00:00:00 00:00:01:00\x0b'


@pytest.fixture(scope="module")
def sources(ffmpeg, tmp_path_factory):
    folder, paths = tmp_path_factory.mktemp("timelines"), {}
    for name, (rate, timecode, *_) in SOURCES.items():
        plain, paths[name] = (
            write_video(folder / "plain.mp4", numbered(90), rate=rate),
            folder / f"{name} #é.mov",
        )
        ffmpeg(
            "-i",
            plain,
            "-c",
            "copy",
            "-timecode",
            timecode,
            "-metadata:s:v",
            "reel_name=A001 R2",
            paths[name],
        )
    return paths


def shot_of(path, rate, first=37, stop=61, caption=CAPTION):
    times = (written_time(float(frame / rate)) for frame in (first, stop))
    return IndexedShot("id", str(path.parent), path.name, *times, caption, width=80, height=48)


def read_back(path, rate=None):
    return otio.adapters.read_from_file(str(path), **({"rate": float(rate)} if path.suffix == ".edl" else {}))


def cut_frames(ffmpeg, clip, rate, first_timecode):
    """Return the numbers that are painted on the frames which FFmpeg cuts at a clip's times."""
    source = Path(unquote_to_bytes(urlparse(clip.media_reference.target_url).path).decode())
    first = round(clip.source_range.start_time.value_rescaled_to(float(rate))) - first_timecode
    count = round(clip.source_range.duration.value_rescaled_to(float(rate)))
    times = [
        "-ss",
        max(float((first - 0.25) / rate), 0),
        "-i",
        source,
        "-frames:v",
        count,
        "-vsync",
        "passthrough",
    ]
    pixels = ffmpeg(*times, "-vf", "scale=5:4:flags=area", "-f", "rawvideo", "-pix_fmt", "gray", "-")
    return ((np.frombuffer(pixels, np.uint8).reshape(-1, BITS) > 127) @ (1 << np.arange(BITS))).tolist()


@pytest.mark.parametrize("suffix", [".otio", ".edl", ".xml"])
@pytest.mark.parametrize("name", SOURCES)
def test_an_event_is_exact_to_the_frame_and_its_caption_stays_text(ffmpeg, sources, tmp_path, name, suffix):
    rate, timecode, first_timecode, later_timecode = SOURCES[name]
    shots = [shot_of(sources[name], rate), shot_of(sources[name], rate, 0, 5, None)]
    assert write_timelines(shots, path := tmp_path / f"picks{suffix}", 0) == (2, [path])
    first, second = read_back(path, rate).find_clips()
    assert cut_frames(ffmpeg, first, rate, first_timecode) == list(range(37, 61))
    assert cut_frames(ffmpeg, second, rate, first_timecode) == list(range(5))
    if suffix == ".edl":
        assert f"001  A001_R2  V     C        {later_timecode} " in path.read_text()
        assert first.metadata["cmx_3600"]["comments"][0] == f"COMMENT: {' '.join(CAPTION.split())}"
    else:
        assert [marker.name for marker in first.markers] == [" ".join(CAPTION.split())]
    if suffix == ".xml":
        stated = ElementTree.parse(path).find(".//file/timecode")
        assert (stated.findtext("string"), stated.findtext("reel/name")) == (timecode, "A001 R2")


@pytest.mark.parametrize("suffix", [".otio", ".xml"])
def test_one_timeline_takes_mixed_rates_and_handles_stop_at_a_files_ends(ffmpeg, sources, tmp_path, suffix):
    shots = [shot_of(sources[name], SOURCES[name][0]) for name in SOURCES]
    write_timelines(shots, path := tmp_path / f"picks{suffix}", handles=1)
    found = [
        cut_frames(ffmpeg, clip, rate, first_timecode)
        for clip, (rate, _, first_timecode, _) in zip(
            read_back(path).find_clips(), SOURCES.values(), strict=True
        )
    ]
    assert [(frames[0], frames[-1]) for frames in found] == [(13, 84), (12, 85), (7, 89), (7, 89), (0, 89)]


def test_there_is_an_edl_for_each_rate(sources, tmp_path, caplog):
    shots = [shot_of(sources[name], SOURCES[name][0]) for name in SOURCES]
    _, paths = write_timelines(shots, tmp_path / "picks.edl", 0)
    assert [path.name for path in paths] == [
        f"picks-{rate}.edl" for rate in ("23.976", "25", "29.97", "59.94")
    ]
    assert "An EDL has one frame rate" in caplog.text and len(read_back(paths[2], NTSC).find_clips()) == 2
    assert [line for line in paths[2].read_text().splitlines() if line.startswith("FCM")] == [
        "FCM: DROP FRAME",
        "FCM: NON-DROP FRAME",
    ]
    with pytest.raises(PipelineError, match="picks-23.976.edl exists"):
        write_timelines(shots, tmp_path / "picks.edl", 0)


@pytest.mark.parametrize("suffix", [".otio", ".edl", ".xml"])
def test_sound_stills_and_a_rate_with_no_timecodes_have_their_lengths(tmp_path, suffix):
    video, sound = (
        write_with_sound(tmp_path / "a.mp4", tone(440, 3)),
        write_sound(tmp_path / "b.wav", "pcm_s16le"),
    )
    Image.new("RGB", (8, 8)).save(still := tmp_path / "c.png")
    shots = [shot_of(video, 5, 5, 15), replace(shot_of(sound, 5, 0, 5), width=None), shot_of(still, 5, 0, 0)]
    write_timelines(shots, path := tmp_path / f"picks{suffix}", 0)
    timeline = read_back(path, 25)
    pictures, sounds = (
        [
            (clip.name, clip.source_range.start_time.to_seconds(), clip.duration().to_seconds())
            for clip in tracks[0].find_clips()
        ]
        for tracks in (timeline.video_tracks(), timeline.audio_tracks())
    )
    assert pictures == [("a.mp4", 1, 2), ("c.png", 0, 5)] and sounds == [("a.mp4", 1, 2), ("b.wav", 0, 1)]
