"""Exported clips look, sound and last like their shots, and an export removes only its own files."""

import csv
import errno
import resource
import signal
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from data.litter import EXPORT_FILE
from pipeline.corpus.sources import Span
from pipeline.decoding.reading import read_samples
from pipeline.decoding.sound import read_wave
from pipeline.decoding.views import Source
from pipeline.exporting.clips import clip_names, write_clips
from pipeline.exporting.folder import ExportFolder
from pipeline.exporting.footage import usable_shots
from pipeline.exporting.sheet import write_sheet
from pipeline.retrieval.shots import IndexedShot
from pipeline.storage.files import file_digest
from pipeline.storage.ownership import names_in
from tests.pipeline.decoding.clips import number_view, numbered, numbers_in, tone, write_video


@pytest.fixture
def root(tmp_path):
    (tmp_path / "footage").mkdir()
    return tmp_path / "footage"


def shot(file, start, end, caption=None, width=80, height=48):
    """A shot that `indexed` has still to give its folder and its id."""
    return IndexedShot("", "", file, start, end, caption, width=width, height=height, fps=25)


def indexed(root, shots):
    spans = (Span.of(file_digest(root / shot.file), shot.start, shot.end) for shot in shots)
    return [replace(shot, root=str(root), id=span.id) for shot, span in zip(shots, spans, strict=True)]


def export(root, *shots):
    work = root.with_suffix(".work")
    folder = ExportFolder(root.parent / "clips", work, [root])
    return write_clips(shots if shots[0].id else indexed(root, shots), folder)[0]


def clip_name(clip):
    return clip_names([clip])[clip]


def exported(root):
    return sorted(set(names_in(root.parent / "clips")) - {EXPORT_FILE})


def frames_of(root, clip):
    """Return the numbers painted on a clip's frames, their times and the clip's duration."""
    path = root.parent / "clips" / clip_name(clip)
    with av.open(path) as container:
        times = [frame.time for frame in container.decode(video=0)]
        duration = container.duration / av.time_base
    return numbers_in(read_samples(Source(str(path)), [number_view(20)], "pyav")[0]), times, duration


def test_a_clip_lasts_as_long_as_a_shot_that_starts_or_ends_in_a_held_frame(root):
    write_video(root / "a.mp4", numbered(6), milliseconds=[0, 40, 80, 6000, 6040, 6080], options={"bf": "0"})
    ending, within, starting = shots = [shot("a.mp4", *times) for times in [(0, 5), (1, 4), (5.7, 6.08)]]
    assert export(root, *shots) == 3
    assert frames_of(root, ending) == ([0, 1, 2, 2], pytest.approx([0, 0.04, 0.08, 4.967], abs=1e-3), 5)
    assert frames_of(root, within)[::2] == ([2, 2], 3)
    assert frames_of(root, starting) == ([2, 3, 4], pytest.approx([0, 0.3, 0.34]), pytest.approx(0.38))


def test_a_clip_of_ntsc_video_has_its_frames_at_an_even_rate(root):
    write_video(root / "a.mp4", numbered(12), rate=Fraction(30000, 1001))
    export(root, clip := shot("a.mp4", 0.034, 0.234))
    numbers, times, _ = frames_of(root, clip)
    assert numbers == [1, 2, 3, 4, 5, 6] and times == pytest.approx(np.arange(6) * 1001 / 30000)


def test_a_shot_of_an_animated_image_becomes_a_clip(root):
    first, *others = map(Image.fromarray, numbered(5))
    first.save(root / "a.webp", save_all=True, append_images=others, duration=100, lossless=True)
    export(root, clip := shot("a.webp", 0.1, 0.4))
    assert frames_of(root, clip) == ([1, 2, 3], pytest.approx([0, 0.1, 0.2]), pytest.approx(0.3))


def test_a_repeated_timestamp_loses_no_frame(root, tmp_path):
    plain = write_video(tmp_path / "plain.webm", numbered(10), "libvpx", milliseconds=range(0, 1000, 100))
    with av.open(plain) as reading, av.open(root / "a.webm", "w") as writing:
        stream = writing.add_stream_from_template(reading.streams.video[0])
        for packet in (packet for packet in reading.demux() if packet.size):
            packet.pts = packet.dts = 400 if packet.pts == 500 else packet.pts
            packet.stream = stream
            writing.mux(packet)
    assert export(root, clip := shot("a.webm", 0, 0.9)) == 1
    _, times, duration = frames_of(root, clip)
    assert len(times) == 9 and duration == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("width", "height", "stored"), [(1280, 720, (63, 102, 240)), (80, 48, (81, 90, 240))]
)
def test_a_clip_of_untagged_video_keeps_its_colours(root, width, height, stored):
    frame = av.VideoFrame(width, height, "yuv420p")
    for plane, value in zip(frame.planes, stored, strict=True):
        np.frombuffer(plane, np.uint8)[:] = value
    with av.open(root / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, width=width, height=height)
        container.mux(stream.encode(frame) + stream.encode())
    export(root, clip := shot("a.mp4", 0, 0.04, width=width, height=height))
    with av.open(root.parent / "clips" / clip_name(clip)) as container:
        frame = next(container.decode(video=0))
    assert frame.to_ndarray(format="rgb24")[9, 9].tolist() == pytest.approx([255, 0, 0], abs=6)
    assert [bytes(plane)[0] for plane in frame.planes] == pytest.approx(stored, abs=2)


@pytest.mark.parametrize("order", ["tff", "bff"])
def test_interlaced_video_is_deinterlaced(root, order):
    fields = np.zeros((12, 96, 160, 3), np.uint8)
    for number, field in enumerate(fields):
        field[:, 12 * number : 12 * number + 12] = 255
    woven, later_rows = fields[::2].copy(), np.s_[:, int(order == "tff") :: 2]
    woven[later_rows] = fields[1::2][later_rows]
    write_video(root / "a.ts", woven, options={"x264-params": f"{order}=1", "crf": "10"})
    export(root, clip := shot("a.ts", 0, 0.24, width=160, height=96))
    with av.open(root.parent / "clips" / clip_name(clip)) as container:
        frames = np.stack([frame.to_ndarray(format="gray") for frame in container.decode(video=0)])
    assert len(frames) == 6 and (np.abs(np.diff(frames.astype(int), axis=1)) > 100).mean() < 0.005


@pytest.mark.parametrize(
    ("tracks", "levels"),
    [
        ([[0], [0.3], [0], [0]], [0, 0.3, 0, 0]),
        ([[0.9], [0.9], [0.9]], [0.3, 0.3, 0.3]),
        ([[0, 0, 0, 0.3, 0, 0, 0, 0.2]], [0, 0, 0, 0.3, 0, 0, 0, 0.2]),
    ],
    ids=["a microphone on the second track", "loud tracks", "eight channels"],
)
def test_all_sound_is_kept_and_does_not_clip(root, tracks, levels):
    pitches = iter(range(300, 3000, 300))
    with av.open(root / "a.mov", "w") as container:
        video = container.add_stream("libx264", 5, width=80, height=48)
        streams = [container.add_stream("pcm_s16le", 48000, layout=f"{len(track)}c") for track in tracks]
        for picture in numbered(15):
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(video.encode())
        for stream, track in zip(streams, tracks, strict=True):
            wave = np.stack([level / 0.3 * tone(next(pitches), 3, 48000) for level in track], 1)
            frame = av.AudioFrame.from_ndarray(
                (32767 * wave).astype("i2").reshape(1, -1), "s16", stream.layout
            )
            frame.pts, frame.rate = 0, 48000
            container.mux(stream.encode(frame))
    assert read_wave(root / "a.mov", 1, 1).max() > 0.05  # The features of sound hear every track too.
    export(root, clip := shot("a.mov", 0.6, 2.8))
    with av.open(root.parent / "clips" / clip_name(clip)) as container:
        wave = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])[0]
    spectrum = np.abs(np.fft.rfft(wave[4800:100_800])) / 48000
    assert np.abs(wave).max() <= 1 and len(wave) / 48000 == pytest.approx(2.2, abs=0.03)
    assert spectrum[600::600][: len(levels)] == pytest.approx(levels, abs=0.08)


def test_replaced_and_missing_footage_is_reported_and_not_cut(root, caplog):
    shots = [shot(name, 0, 0.2, "a caption") for name in ("caf\udce9.mp4", "gone.mp4", "replaced.mp4")]
    for clip in shots:
        write_video(root / clip.file, numbered(5))
    shots = indexed(root, shots)
    (root / "gone.mp4").unlink()
    write_video(root / "replaced.mp4", numbered(6))
    assert export(root, *shots) == 1
    assert exported(root) == ["caf%ED%B3%A9.mp4_0-0.2.mp4", "caf%ED%B3%A9.mp4_0-0.2.txt"]
    assert "replaced.mp4 has changed since" in caplog.text and "gone.mp4 cannot be read" in caplog.text

    assert (
        write_sheet(
            usable_shots(shots, root.parent / "work", needs_files=False), "", sheet := root.parent / "a.csv"
        )
        == 2
    )
    rows = list(csv.DictReader(sheet.read_text(encoding="utf-8-sig").splitlines()))
    assert [row["file"] for row in rows] == [f"{root}/caf\\udce9.mp4", f"{root}/gone.mp4"]


def test_a_second_export_removes_only_its_own_unedited_files(root, caplog):
    write_video(root / "a.mp4", numbered(5), rate=1)
    shots, clips = [shot("a.mp4", start, start + 1, "old") for start in range(5)], root.parent / "clips"
    export(root, *shots)
    for name in ("a.mp4_1-2.txt", "a.mp4_2-3.mp4", "a.mp4_4-5.txt", "a.mp4_8-9.mp4"):
        (clips / name).write_text("mine")
    with (clips / EXPORT_FILE).open("a") as manifest:
        manifest.write('{"file": "a.mp4_8-')
    inode = (clips / "a.mp4_3-4.mp4").stat().st_ino

    assert export(root, *(replace(clip, caption="new") for clip in shots[3:])) == 2
    endings = ["1-2.txt", "2-3.mp4", "3-4.mp4", "3-4.txt", "4-5.mp4", "4-5.txt", "8-9.mp4"]
    assert exported(root) == [f"a.mp4_{ending}" for ending in endings]
    assert [(clips / f"a.mp4_{times}.txt").read_text() for times in ("3-4", "4-5")] == ["new\n", "mine"]
    assert (clips / "a.mp4_3-4.mp4").stat().st_ino == inode and "3 files may not match" in caplog.text

    write_video(root / "a.mp4", list(numbered(9))[4:], rate=1)
    export(root, shots[3])
    assert frames_of(root, shots[3])[0][0] == 7


def test_another_index_keeps_its_files_and_images_keep_their_captions(root):
    (other := root.with_name("other")).mkdir()
    for path in (other / "b.png", root / "a.png", root / "a.jpg"):
        Image.new("RGB", (8, 8)).save(path)
    export(other, shot("b.png", 0, 0, "one"))
    export(root, shot("a.png", 0, 0, "two"), shot("a.jpg", 0, 0, "three"))
    assert exported(root) == ["a.jpg", "a.jpg.txt", "a.png", "a.png.txt", "b.png", "b.txt"]


def test_files_of_one_name_in_two_folders_get_clips_of_their_own():
    shots = [replace(shot("C1.mp4", 0, 1), root=root) for root in ("/a/card", "/b/card", "/c/card")]
    assert [*clip_names(shots).values()] == ["C1.mp4_0-1.mp4", "card/C1.mp4_0-1.mp4", "card-2/C1.mp4_0-1.mp4"]


def test_a_failed_write_names_the_clip_and_leaves_no_part_of_it(root):
    write_video(root / "a.mp4", numbered(25))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="a.mp4_0-1.mp4") as raised:
            export(root, shot("a.mp4", 0, 1))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert raised.value.errno == errno.EFBIG and names_in(root.parent / "clips") == []
