from itertools import chain

import numpy as np
import pytest
from PIL import Image, ImageDraw

from benchmarks.footage import dissolved, pan
from pipeline.shots import transitions
from pipeline.shots.bars import bar_widths

BLACK = np.zeros((90, 160, 3), np.uint8)


def transitions_in(frames, rate):
    frames = [np.ascontiguousarray(frame, np.uint8) for frame in frames]
    return transitions.find_transitions(frames, np.arange(len(frames)) / rate, rate)


def find_boundaries(frames, rate):
    return [transition.boundary for transition in transitions_in(frames, rate)]


@pytest.mark.parametrize("rate", [3, 25, 60])
def test_a_cut_is_found_at_its_frame(rate):
    assert find_boundaries(chain(pan(0, 40), pan(1, 9), pan(2, 40)), rate) == [40, 49]


@pytest.mark.parametrize("frames", [1, 4, 15, 40])
def test_a_dissolve_is_one_boundary_within_it(frames):
    [found] = transitions_in(dissolved(pan(0, 80, speed=0.001), pan(1, 80, speed=0.001), frames), 30)
    assert 72 - frames <= found.first <= 80 - frames <= found.boundary <= 80 <= found.stop <= 88


@pytest.mark.parametrize("colour", [0, 255])
def test_a_fade_out_and_in_is_one_boundary(colour):
    frames = dissolved(dissolved(pan(0, 60), [BLACK + colour] * 24, 10), pan(1, 60), 10)
    [found] = transitions_in(frames, 30)
    assert found.first <= 50 <= found.boundary <= 74 <= found.stop


@pytest.mark.parametrize("strengths", [[1], [0.6], [1, 1], [1, 0.7, 0.4]])
def test_a_flash_is_no_boundary(strengths):
    frames = list(pan(0, 60))
    for number, strength in enumerate(strengths, start=30):
        frames[number] = (frames[number] + (255 - frames[number]) * float(strength)).astype(np.uint8)
    assert find_boundaries(frames, 30) == []


@pytest.mark.parametrize(
    "frames",
    [
        lambda: pan(0, 90, speed=0.03),
        lambda: ((frame * (1 - number / 120)).astype(np.uint8) for number, frame in enumerate(pan(0, 60))),
        lambda: [BLACK] * 40,
        lambda: [BLACK],
    ],
    ids=["a fast pan", "dimming", "black", "one frame"],
)
def test_one_shot_has_no_boundary(frames):
    assert find_boundaries(frames(), 30) == []


@pytest.mark.parametrize("window", [1, 37, 50, 134])
def test_where_the_windows_end_changes_nothing(window, monkeypatch):
    frames = [*dissolved(pan(0, 60), pan(1, 60), 12), *pan(2, 27)]
    expected = find_boundaries(frames, 30)
    monkeypatch.setattr(transitions, "WINDOW", window)
    assert find_boundaries(frames, 30) == expected and len(expected) == 2


LIGHTS = np.array([(1, 0.6, 0.1), (0.1, 0.3, 1), (0.9, 0.1, 0.8)])
LOOKS = {
    "between bars": lambda _, frame: np.pad(frame[:, :50], [(0, 0), (55, 55), (0, 0)], constant_values=8),
    "faded and grey": lambda _, frame: 150 + 0.2 * frame.mean(-1, keepdims=True).repeat(3, -1),
    "in changing light": lambda number, frame: frame * LIGHTS[number // 17 % 3],
}


@pytest.mark.parametrize("look", LOOKS)
def test_cuts_are_found_whatever_the_footage_looks_like(look):
    frames = chain(pan(3, 60), pan(4, 60), pan(5, 60))
    assert find_boundaries((LOOKS[look](*numbered) for numbered in enumerate(frames)), 30) == [60, 120]


@pytest.mark.parametrize("repeats", [2, 6, 12])
def test_a_pan_with_repeated_frames_is_one_shot(repeats):
    frames = [frame for frame in pan(0, 120 // repeats, speed=0.04) for _ in range(repeats)]
    assert find_boundaries([*frames, *pan(1, 40)], 30) == [120]


@pytest.mark.parametrize("seconds", [1, 4])
def test_each_photograph_of_a_slide_show_is_a_shot(seconds):
    assert find_boundaries((next(pan(seed, 1)) for seed in range(6)), 1 / seconds) == [1, 2, 3, 4, 5]


def test_a_slide_with_other_text_is_a_shot_and_an_added_line_is_not():
    def slide(*lines):
        picture = Image.new("RGB", (640, 360), "midnightblue")
        ImageDraw.Draw(picture).multiline_text((50, 40), "\n".join(lines), font_size=30, spacing=24)
        return [np.asarray(picture.resize((192, 108)))] * 20

    first = ("Harbour works", "Dredging ends in May", "Two new cranes")
    frames = (
        slide(*first) + slide(*first, "A longer pier") + slide("Budget", "Up by a tenth", "Mostly for wages")
    )
    assert find_boundaries(frames, 10) == [40]


def test_bars_are_told_from_a_dark_scene():
    picture, dark = np.full((90, 160), 100), np.zeros((90, 160))
    assert bar_widths(np.pad(picture, [(12, 12), (30, 31)])) == (12, 30) and bar_widths(picture) == (0, 0)
    rows, columns = np.ogrid[:90, :160]
    assert bar_widths(dark) == bar_widths(200 * (np.abs(rows - 45) + np.abs(columns - 80) < 40)) == (0, 0)
