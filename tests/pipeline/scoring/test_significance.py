import math

import numpy as np
import pytest

from pipeline.scoring.significance import compare_pairs, holm, intervals, paired_intervals, paired_test
from pipeline.scoring.statistics import (
    Statistics,
    mean_counts,
    pooled,
    read_statistics,
    write_statistics,
)


def of_scores(scores, first_key=0):
    keys = tuple(str(first_key + place) for place in range(len(scores)))
    return Statistics(keys, {"CIDEr": mean_counts(scores)})


def test_the_interval_of_a_proportion_is_the_textbook_one():
    error = 100 * 1.96 * math.sqrt(0.3 * 0.7 / 1000)
    assert intervals(of_scores([1] * 300 + [0] * 700))["CIDEr"] == pytest.approx(
        (30 - error, 30 + error), abs=0.25
    )


def test_a_paired_interval_is_that_of_the_items_differences():
    difficulty = np.random.default_rng(0).random(1000)
    first, second = of_scores(difficulty + ([1] * 300 + [0] * 700)), of_scores(difficulty)
    error = 100 * 1.96 * math.sqrt(0.3 * 0.7 / 1000)
    assert paired_intervals(first, second)["CIDEr"] == pytest.approx((30 - error, 30 + error), abs=0.25)
    assert paired_intervals(first, of_scores(difficulty, first_key=999)) == {}


def test_pooling_averages_seeds_and_joins_folds():
    together = pooled([of_scores([1, 0]), of_scores([0, 0]), of_scores([0.25], first_key=2)])
    assert together.keys == ("0", "1", "2")
    assert together.counts["CIDEr"].tolist() == [[0.5, 1], [0, 1], [0.25, 1]]


def test_equal_scores_have_an_interval_of_no_width_and_one_item_has_none():
    assert intervals(of_scores([0.25] * 9))["CIDEr"] == pytest.approx((25, 25))
    assert intervals(of_scores([0.25])) == {}


@pytest.mark.parametrize(("wins", "losses"), [(1, 0), (3, 0), (6, 0), (8, 2), (15, 5), (5, 5), (2, 10)])
def test_on_wins_and_losses_the_p_value_is_the_sign_tests(wins, losses):
    ties = [0.5] * 7
    first, second = of_scores([1] * wins + [0] * losses + ties), of_scores([0] * wins + [1] * losses + ties)
    games = wins + losses
    exact = min(1, 2 * sum(math.comb(games, k) for k in range(min(wins, losses) + 1)) / 2**games)
    test = paired_test(first, second)["CIDEr"]
    assert test.p == pytest.approx(exact, abs=3 * math.sqrt(exact * (1 - exact) / 5000) + 1e-9)
    assert test.value == pytest.approx(100 * (wins - losses) / (games + 7))


def test_pairing_finds_a_small_steady_gain_that_the_intervals_hide():
    scores = np.random.default_rng(0).random(50)
    better, worse = of_scores(scores + 0.01), of_scores(scores)
    assert intervals(better)["CIDEr"][0] < intervals(worse)["CIDEr"][1]
    assert paired_test(better, worse)["CIDEr"].significant
    assert paired_test(worse, worse)["CIDEr"].p == 1


def test_items_are_paired_by_key_and_only_where_both_have_them():
    first = of_scores([9, 9, 0.1, 0.2, 0.3])
    second = of_scores([0.1, 0.2, 0.3, 7], first_key=2)
    test = paired_test(first, second.take(second.keys[::-1]))["CIDEr"]
    assert (test.value, test.p, test.items) == (pytest.approx(0), 1, 3)
    assert paired_test(first, of_scores([1, 2], first_key=50)) == {}


def test_holm_on_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.7, 0.6]) == [1, 1]


def test_a_result_that_is_significant_alone_may_not_be_among_many():
    sets = {"a": of_scores([1] * 6), "b": of_scores([0] * 6), "c": of_scores([0] * 6)}
    assert compare_pairs(sets, [("a", "b")])["CIDEr"]["a", "b"].significant
    assert not compare_pairs(sets, [("a", "b"), ("b", "c")])["CIDEr"]["a", "b"].significant


def test_statistics_survive_their_file(tmp_path):
    saved = of_scores([0.1, 1 / 3, 0.7])
    write_statistics(tmp_path / "statistics.json", {"marn": saved})
    assert intervals(read_statistics(tmp_path / "statistics.json")["marn"]) == intervals(saved)
