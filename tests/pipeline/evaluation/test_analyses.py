from pathlib import Path

import pytest

from data.corpus import Corpus, Item
from models.captioners.paper_specs import PickNetSpec
from pipeline.evaluation.analyses import WordAnalysis, unevenness, within_limits

TRAINING = Item("t", "", "train", ("a man is running",) * 5000 + ("okapi",) + ("zebra",) * 5)
TEST = Item("x", "", "test", ("a zebra is running", "the zebra and a okapi", "a zebra a gnu"))
WORDS = WordAnalysis(Corpus("table", Path(), (TRAINING, TEST)))


def test_recall_counts_each_reference_once_for_each_word_that_training_met():
    assert WORDS.recall({"x": "A zebra sits."}).tolist() == [[[0, 1], [3, 3], [0, 0], [3, 5]]]


def test_an_error_is_a_word_of_no_reference():
    assert WORDS.errors({"x": "a red zebra is running in the field"}) == {True: 2 / 4, False: 1 / 4}


def test_even_picks_have_no_unevenness_wherever_they_start():
    assert unevenness([[0, 5, 10], [3, 10, 17, 24], [4]]) == 0
    assert unevenness([[0, 1, 2, 30]]) == pytest.approx((9 + 18) / 4)
    assert within_limits([range(2), range(3), range(7), range(8)], PickNetSpec()) == 0.5
