import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.evaluation.score_table import ScoreRow, ScoreTable, as_text, to_csv, to_latex, to_markdown
from pipeline.report.curves import HEIGHT, MAX_POINTS, WIDTH, axis_over, draw_curve
from pipeline.report.diversity import Diversity, measure_diversity
from pipeline.report.examples import choose_examples

FACTS = {"items": 9, "left_out": 0, "random_weights": [], "signature": "a:1|b:2"}
TABLE = ScoreTable(
    (
        ScoreRow(
            "my_net", "captioner", {**FACTS, "CIDEr": 41.26, "random_weights": ["r&d"]}, {"CIDEr": (39, 43.5)}
        ),
        ScoreRow("my_net/base", "variant", {**FACTS, "CIDEr": 50.0, "picks": 6}, {}),
        ScoreRow("constant sentence", "baseline", {**FACTS, "CIDEr": 7.0, "sentence": "-1, or\nso"}, {}),
    )
)


def test_csv():
    first, variant, baseline = csv.DictReader(to_csv(TABLE).splitlines())
    assert [first[name] for name in ("CIDEr", "CIDEr low", "CIDEr high")] == ["41.26", "39", "43.5"]
    assert (first["random_weights"], variant["picks"], baseline["sentence"]) == ("r&d", "6", "'-1, or so")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\tx"])
def test_no_cell_starts_a_formula(text):
    assert as_text(text) == f"'{text}"
    assert as_text(f"a {text}") == f"a {text}"


def test_markdown():
    lines = to_markdown(TABLE).splitlines()
    assert lines[:4] == [
        "|  | CIDEr | picks |",
        "| :-- | --: | --: |",
        r"| my\_net | **41.3** [39.0, 43.5] |  |",
        r"| my\_net/base | 50.0 | 6.0 |",
    ]
    assert r"my\_net: r\&d had RANDOM weights." in lines


def test_latex():
    text = to_latex(TABLE)
    assert r"my\_net & \textbf{41.3} {\tiny [39.0, 43.5]} &  \\" in text.splitlines()
    assert r"95\% intervals. my\_net: r\&d had RANDOM weights.}" in text
    assert text.count("{") == text.count("}")


def test_diversity_ignores_case_and_punctuation():
    diversity = measure_diversity({"m": ["A dog runs.", "a dog runs", "a cat", "the cat"]}, ["A cat!"])["m"]
    assert diversity == Diversity(
        4, distinct=3, new=3, words=5, mean_length=2.5, commonest="A dog runs.", repeats=2
    )


@pytest.mark.parametrize(
    ("captions", "collapsed"), [("a", False), ("aa", True), ("aabc", False), ("aaab", True)]
)
def test_a_model_has_collapsed_when_most_of_its_captions_are_one(captions, collapsed):
    assert measure_diversity({"m": list(captions)}, [])["m"].is_collapsed == collapsed


def ciders(values):
    return {str(place): {"CIDEr": value} for place, value in enumerate(values)}


def test_examples_go_by_the_mean_of_the_captioners():
    chosen = choose_examples([ciders([9, 0, 5, 6, 3, 3, 3, 2]), ciders([0, 0, 9, 6, 3, 3, 3, 0])])
    assert (chosen["Best"], chosen["Worst"]) == (["2", "3"], ["1", "7"])
    assert set(chosen["At random"]) < {"0", "4", "5", "6"}


@pytest.mark.parametrize("size", range(1, 8))
def test_no_example_comes_twice(size):
    ids = [item_id for group in choose_examples([ciders(range(size))]).values() for item_id in group]
    assert len(ids) == len(set(ids)) == min(size, 6)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=5))
def test_an_axis_covers_any_values(values):
    axis = axis_over(values, 100)
    assert 2 <= len(axis.ticks) <= 6
    assert all(0 <= axis.position(value) <= 100 for value in values)


def test_a_rising_curve_is_drawn_upwards():
    curve = draw_curve("", "epoch", {1: 0.0, 2: 30.0, 3: 15.0}, kept=2)
    assert curve.points == [(0, HEIGHT), (WIDTH / 2, 0), (WIDTH, HEIGHT / 2)]
    assert (curve.kept, curve.x.ticks) == ((WIDTH / 2, 0), (1, 2, 3))


def test_a_long_curve_is_thinned_and_keeps_its_best_epoch():
    curve = draw_curve("", "epoch", {epoch: float(epoch == 1234) for epoch in range(1, 5001)}, kept=1234)
    assert len(curve.points) <= MAX_POINTS + 2
    assert [point for point in curve.points if point[1] == 0] == [curve.kept]
