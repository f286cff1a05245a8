import io
from fractions import Fraction
from itertools import chain, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from benchmarks.footage import dissolved, encode, pan
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import Source, View
from pipeline.shots.scanning import Cutting, find_shots, merge_short, split_long
from tests.pipeline.decoding.clips import number_view, numbered, numbers_in, write_video

BLACK = np.zeros((90, 160, 3), np.uint8)


@pytest.fixture(scope="module")
def decoder():
    with DecoderProcess() as process:
        yield process


@given(st.sets(st.integers(1, 299)), st.floats(0, 5), st.floats(0.01, 20))
def test_merging_and_splitting_keep_the_limits_and_leave_no_gap(cuts, shortest, longest):
    times, edges = np.arange(301) / 30, [0, *sorted(cuts), 300]
    merged, split = merge_short(edges, times, shortest), split_long(edges, times, longest)
    assert {0, 300} <= set(merged) <= set(edges) <= set(split)
    assert np.diff(times[merged]).min() >= shortest - 1e-3
    assert np.diff(times[split]).min() > 0 and np.diff(times[split]).max() <= longest + 1 / 30 + 1e-3
    assert merge_short(edges, times, 0) == edges == split_long(edges, times, 0)


def test_shots_have_their_times_size_motion_and_thumbnails(decoder, tmp_path):
    parts = [list(pan(0, 45, speed=0)), list(pan(1, 60, speed=0.01))]
    still, moving = find_shots(decoder, Source(str(encode(tmp_path / "a.mp4", chain(*parts)))), Cutting())
    assert (still.start, still.end, moving.start, moving.end) == (0, 1.5, 1.5, 3.5)
    assert (still.width, still.height, still.fps) == (160, 90, 30)
    assert (still.motion, moving.motion) == pytest.approx((0, 0.3), abs=0.01)
    shown = np.asarray(Image.open(io.BytesIO(moving.thumbnail)).resize((160, 90)), float)
    assert abs(np.argmin([np.abs(shown - frame).mean() for frame in parts[1]]) - 30) <= 8


def test_a_shots_clean_part_has_no_cut_and_no_mixed_frame(decoder, tmp_path):
    frames = dissolved([*pan(0, 10), *pan(1, 70, speed=0.001)], pan(2, 70, speed=0.001), 20)
    source = Source(str(encode(tmp_path / "a.mp4", frames)))
    first, second = find_shots(decoder, source, Cutting(True, 1, 30))
    assert (first.start, first.clean_start) == (0, 0.334) and 1.7 < first.clean_end <= 2 < first.end
    assert 80 / 30 <= second.clean_start < 3 and second.clean_end == second.end
    [whole] = find_shots(decoder, source, Cutting(detect=False))
    assert (whole.clean_start, whole.clean_end) == (whole.start, whole.end)


@pytest.mark.parametrize("speed", [0, 0.005, 0.05, 0.5, 1.2])
@pytest.mark.parametrize("look", ["clear", "plain", "flickering and grainy"])
def test_motion_is_a_pans_speed_whatever_it_looks_like(decoder, tmp_path, speed, look):
    rng = np.random.default_rng(0)
    treat = {
        "clear": lambda frame: frame,
        "plain": lambda frame: 120 + 0.08 * frame,
        "flickering and grainy": lambda frame: frame * rng.uniform(0.7, 1) + rng.normal(0, 12, (360, 640, 1)),
    }[look]
    frames = (treat(frame).clip(0, 255).astype(np.uint8) for frame in pan(1, 12, (360, 640), speed / 4))
    [shot] = find_shots(decoder, Source(str(encode(tmp_path / "a.mp4", frames, 4))), Cutting(detect=False))
    assert shot.motion == pytest.approx(speed, rel=0.05, abs=0.004 if "grainy" in look else 0.002)


def test_sharpness_falls_with_blur_and_not_with_contrast(decoder, tmp_path):
    def sharpness(picture):
        picture.save(tmp_path / "a.png")
        return find_shots(decoder, Source(str(tmp_path / "a.png")), Cutting())[0].sharpness

    picture = Image.fromarray(next(pan(0, 1, (720, 1280))))
    values = [sharpness(picture.filter(ImageFilter.GaussianBlur(radius))) for radius in (0, 2, 4, 8)]
    assert (np.diff(values) < -0.02).all()
    assert sharpness(picture.point(lambda level: 80 + level // 3)) == pytest.approx(values[0], abs=0.03)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("rate", [Fraction(frames, 1001) for frames in (24000, 30000, 60000)], ids=str)
def test_a_start_is_within_its_first_frame_and_gives_back_the_shots_frames(decoder, tmp_path, rate, name):
    path = str(write_video(tmp_path / name, numbered(42), rate=rate))
    times = decoder.scan(Source(path), 8, lambda scan: (scan.times, list(scan.blocks)))[0]
    shots = find_shots(decoder, Source(path), Cutting(detect=False, longest=float(7.05 / rate)))
    assert len(shots) == 6 and all(shot.end == later.start for shot, later in pairwise(shots))
    firsts = [int(times.searchsorted(shot.start + 1e-9)) - 1 for shot in shots]
    for shot, (first, stop) in zip(shots, pairwise([*firsts, 42]), strict=True):
        assert shot.start == round(shot.start, 3) and shot.start - times[first] < 0.001
        [samples] = decoder.decode(Source(path, shot.start, shot.end), [number_view(99)])
        assert numbers_in(samples) == list(range(first, stop))


def test_a_rotated_video_and_an_image_have_their_upright_sizes(decoder, tmp_path):
    [turned] = find_shots(
        decoder, Source(str(write_video(tmp_path / "a.mp4", pan(0, 9), rotation=90))), Cutting()
    )
    assert (turned.width, turned.height) == (90, 160)
    Image.fromarray(BLACK).save(tmp_path / "a.png")
    [still] = find_shots(decoder, Source(str(tmp_path / "a.png")), Cutting(True, 1, 30))
    assert (still.start, still.end, still.fps, still.width) == (0, 0, 0, 160)


def test_a_scan_starts_again_if_its_process_dies(decoder, tmp_path):
    path, attempts = str(write_video(tmp_path / "a.mp4", numbered(600))), []

    def count(scan):
        attempts.append(len(next(scan.blocks)))
        if len(attempts) == 1:
            decoder._child.signal_kill()
        return attempts[-1] + sum(map(len, scan.blocks))

    assert decoder.scan(Source(path), 192, count) == 600 and len(attempts) == 2


def test_damage_in_mid_scan_is_an_error_and_the_decoder_goes_on(decoder, tmp_path):
    good = write_video(tmp_path / "a.mp4", pan(0, 300))
    content = bytearray(good.read_bytes())
    content[len(content) // 3 : len(content) * 2 // 3] = bytes(len(content) * 2 // 3 - len(content) // 3)
    (tmp_path / "bad.mp4").write_bytes(content)
    with pytest.raises(DecodeError) as raised:
        find_shots(decoder, Source(str(tmp_path / "bad.mp4")), Cutting())
    assert raised.value.cause == Cause.DAMAGED
    assert decoder.decode(Source(str(good)), [View(1, 8, (8, 8))])[0].mask.all()


@pytest.mark.parametrize(
    ("frames", "count", "expected"),
    [(16, 1, [[2, 6, 10, 14]]), (16, 2, [[1, 3, 5, 7], [9, 11, 13, 15]]), (2, 2, [[0, 0, 1, 1]])],
)
def test_with_no_stride_a_clip_is_spread_over_its_part_of_the_video(
    decoder, tmp_path, frames, count, expected
):
    source = Source(str(write_video(tmp_path / "a.mp4", numbered(frames))))
    assert (
        numbers_in(decoder.decode(source, [number_view(count, clip_frames=4, clip_stride=0)])[0]) == expected
    )
