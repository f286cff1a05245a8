import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider

from pipeline.scoring import cider
from pipeline.scoring.cider import CiderD

# Few words, so that n-grams repeat and match. Only hypotheses have "x" and "y".
captions = st.lists(st.sampled_from("abcd"), min_size=1, max_size=12)
hypotheses = st.lists(st.sampled_from("abcdxy"), max_size=20)
reference_sets = st.lists(st.lists(captions, min_size=1, max_size=4), min_size=1, max_size=6)

PETS = [
    [text.split() for text in item]
    for item in (
        ["a dog runs on the grass", "a dog is running", "the dog runs fast"],
        ["a cat sleeps on a sofa", "the cat is asleep"],
        ["a bird sings"],
    )
]


def stock(references, guesses):
    return Cider().compute_score(
        {row: [" ".join(tokens) for tokens in item] for row, item in enumerate(references)},
        {row: [" ".join(tokens)] for row, tokens in enumerate(guesses)},
    )[1]


@given(reference_sets, st.data())
def test_equals_pycocoevalcap(references, data):
    guesses = [data.draw(hypotheses) for _ in references]
    scores = CiderD(references).score(range(len(references)), guesses)
    np.testing.assert_allclose(scores, stock(references, guesses), rtol=0, atol=1e-9)


def test_any_batch_keeps_the_whole_sets_frequencies(monkeypatch):
    monkeypatch.setattr(cider, "CHUNK", 2)
    guesses = [text.split() for text in ("a dog runs", "a cat is on a sofa", "a bird")]
    items = [2, 0, 0, 1, 2]
    scores = CiderD(PETS).score(items, [guesses[item] for item in items])
    np.testing.assert_allclose(scores, stock(PETS, guesses)[items])


def test_numbers_score_as_words_do():
    number = {word: n for n, word in enumerate({word for item in PETS for text in item for word in text})}
    numbered = CiderD([[[number[word] for word in text] for text in item] for item in PETS])
    guess = ["the", "dog", "is", "running"]
    score = numbered.score([0], [np.array([number[word] for word in guess])])
    assert score > 0
    np.testing.assert_allclose(score, CiderD(PETS).score([0], [guess]))


@given(reference_sets)
def test_consensus_is_the_score_less_the_captions_match_with_itself(references):
    consensus = CiderD(references).consensus()
    assert [len(scores) for scores in consensus] == [len(item) for item in references]
    first, count = references[0][0], len(references[0])
    with_itself = stock(references, [first] * len(references))[0]

    # A caption matches itself wholly at each order where it has an n-gram that some item lacks.
    texts = [" ".join("".join(tokens) for tokens in item) for item in references]
    grams = [["".join(first[at : at + n]) for at in range(len(first) - n + 1)] for n in (1, 2, 3, 4)]
    own_match = 2.5 * sum(any(gram not in text for gram in order for text in texts) for order in grams)
    expected = (with_itself * count - own_match) / (count - 1) if count > 1 else 1.0
    assert consensus[0][0] == pytest.approx(expected, abs=1e-9)


def test_an_item_without_captions_changes_nothing():
    with_gap = CiderD([PETS[0], [], *PETS[1:]])
    guess = ["a", "cat"]
    np.testing.assert_allclose(with_gap.score([1, 2], [guess, guess]), [0, *CiderD(PETS).score([1], [guess])])
    assert [len(scores) for scores in with_gap.consensus()] == [3, 0, 2, 1]


def test_wrong_arguments_are_refused():
    with pytest.raises(ValueError, match="at least one"):
        CiderD([])
    with pytest.raises(ValueError, match="2 items"):
        CiderD(PETS).score([0, 1], [["a"]])
    with pytest.raises(IndexError, match="0 to 2"):
        CiderD(PETS).score([-1], [["a"]])


@given(reference_sets, st.lists(hypotheses, min_size=1, max_size=4))
def test_the_expected_score_against_an_items_references_is_its_score(references, guesses):
    scorer, captions = CiderD(references), references[0]
    actual = scorer.expected(guesses, captions, np.full(len(captions), 1 / len(captions)))
    np.testing.assert_allclose(actual, scorer.score([0] * len(guesses), guesses), rtol=0, atol=1e-9)


def test_the_expected_score_is_linear_in_the_weights_and_handles_new_words():
    scorer, guess = CiderD(PETS), [["a", "yak", "runs", "off"]]
    actual = scorer.expected(guess, [guess[0], PETS[0][0]], np.array([0.5, -2]))
    assert actual == pytest.approx(0.5 * 10 - 2 * scorer.expected(guess, PETS[0][:1], np.ones(1)))
