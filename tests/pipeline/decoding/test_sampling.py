import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.decoding.errors import DecodeError
from pipeline.decoding.sampling import Timeline, choose_frames
from tests.pipeline.decoding.clips import number_view

frame_rates = st.sampled_from([1, 3, 24000 / 1001, 25, 30000 / 1001, 60])
lengths = st.integers(1, 600)
counts = st.integers(1, 40)
views = st.builds(
    number_view,
    counts,
    rate=st.sampled_from([0, 0.1, 1, 2.5, 100]),
    clip_frames=st.integers(1, 16),
    clip_stride=st.integers(1, 4),
    clip_rate=st.sampled_from([0, 2, 15]),
)


def steady(length, rate):
    return Timeline(np.arange(length) / rate, length / rate)


def uneven(gaps):
    edges = np.cumsum([0, *gaps])
    return Timeline(edges[:-1], float(edges[-1]))


timelines = st.builds(steady, lengths, frame_rates) | st.lists(st.floats(0.002, 5), min_size=1).map(uneven)


@pytest.mark.parametrize(
    ("length", "view", "expected"),
    [
        (9, number_view(1), [[4]]),
        (30, number_view(10, rate=1), [[5], [15], [25]]),
        (30, number_view(2, rate=1), [[7], [22]]),
        (3, number_view(4, rate=1), [[1]]),
        (3, number_view(50, rate=100), [[0], [1], [2]]),
        (8, number_view(2, clip_frames=4), [[0, 1, 2, 3], [4, 5, 6, 7]]),
        (5, number_view(3, clip_frames=4), [[0, 1, 2, 3], [1, 2, 3, 4]]),
        (4, number_view(2, clip_frames=4, clip_stride=2), [[0, 2, 3, 3]]),
        (20, number_view(1, clip_frames=4, clip_stride=9, clip_rate=5), [[6, 8, 10, 12]]),
        (20, number_view(1, clip_frames=4, clip_rate=20), [[9, 9, 10, 10]]),
    ],
)
def test_worked_cases_at_ten_frames_a_second(length, view, expected):
    assert choose_frames(steady(length, 10), view).tolist() == expected


@given(timelines, views)
def test_samples_are_distinct_ordered_and_inside_the_video(timeline, view):
    chosen = choose_frames(timeline, view)
    assert 1 <= len(chosen) <= view.count
    assert chosen.shape[1] == view.clip_frames
    assert chosen.min() >= 0 and chosen.max() < len(timeline.times)
    assert (np.diff(chosen[:, 0]) > 0).all()
    assert (np.diff(chosen, axis=1) >= 0).all()


@given(lengths, frame_rates, counts, st.booleans())
def test_frames_are_the_centres_of_equal_segments_on_any_clock(length, rate, count, in_milliseconds):
    timeline = steady(length, rate)
    if in_milliseconds:
        timeline = Timeline(timeline.times.round(3), round(timeline.end, 3))
    real = min(count, length)
    expected = [(2 * sample + 1) * length // (2 * real) for sample in range(real)]
    assert choose_frames(timeline, number_view(count))[:, 0].tolist() == expected


@given(timelines, counts)
def test_padding_is_used_only_when_frames_run_out(timeline, count):
    assert len(choose_frames(timeline, number_view(count))) == min(count, len(timeline.times))


@given(lengths, counts, st.integers(2, 16), st.integers(1, 4))
def test_clips_keep_their_stride_whenever_one_fits(length, count, frames, stride):
    span = (frames - 1) * stride + 1
    view = number_view(count, clip_frames=frames, clip_stride=stride)
    assert (np.diff(choose_frames(steady(span + length - 1, 25), view), axis=1) == stride).all()


@given(timelines, st.floats(0, 0.99), st.floats(0.01, 100))
def test_a_cut_holds_the_frames_between_its_times(timeline, share, seconds):
    start = share * timeline.end
    first, part = timeline.cut(start, start + seconds)
    numbers = first + np.arange(len(part.times))
    inside = np.flatnonzero((timeline.times >= start) & (timeline.times < start + seconds - 0.001))
    assert len(numbers) and set(inside) <= set(numbers)
    assert np.append(timeline.times, timeline.end)[first + 1] > start
    assert timeline.times[numbers[-1]] < start + seconds
    end = min(start + seconds, timeline.end)
    assert part.end == end or (part.end in timeline.times and 0 < end - part.end < 0.001)


def test_a_time_just_after_a_frames_means_that_frames():
    first, part = steady(3, 1).cut(1.0004, 2.0004)
    assert (first, part.times.tolist(), part.end) == (1, [1], 2)


def test_a_slide_that_is_still_on_screen_belongs_to_the_cut():
    first, part = uneven([10, 10, 10]).cut(12, 25)
    assert (first, part.times.tolist()) == (1, [12, 20])


@pytest.mark.parametrize(("start", "end"), [(4, None), (2, 2), (3, 1), (float("nan"), 1)])
def test_an_empty_cut_is_refused(start, end):
    with pytest.raises(DecodeError, match="bad start or end time"):
        steady(100, 25).cut(start, end)
