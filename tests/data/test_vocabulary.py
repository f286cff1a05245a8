import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data.errors import DataError
from data.tokens import detokenize, tokenize
from data.vocabulary import END, PAD, START, UNKNOWN, Vocabulary, build_vocabulary


@pytest.mark.parametrize(
    "caption, tokens",
    [
        ('A man, "Bo", runs...fast!', "a man bo runs fast"),
        ("A man\u2019s T-shirt - 'red'", "a man's t-shirt red"),
        ("A man 's dog is n't here .", "a man's dog isn't here"),
        ("3.5 cups.Then\nmore ||| <end>", "3.5 cups then more end"),
        ("Cre\u0300me\u00a0BRÛLÉE", "crème brûlée"),
        ("一只猫在看TV。", "一 只 猫 在 看 tv"),
        ("बिल्ली सो रही है।", "बिल्ली सो रही है"),
        ("고양이가 잔다", "고양이가 잔다"),
        (" ?! ", ""),
    ],
)
def test_tokens(caption, tokens):
    assert tokenize(caption) == tokens.split()


@pytest.mark.parametrize("sentence", ["a man's t-shirt", "一只猫在看 tv 和 3 本书", "แมวนั่งอยู่"])
def test_a_plain_sentence_comes_back_from_its_tokens(sentence):
    assert detokenize(tokenize(sentence)) == sentence


@given(st.text())
def test_a_token_is_one_word_that_tokenises_to_itself(caption):
    for token in tokenize(caption):
        assert token.split() == tokenize(token) == [token]


@pytest.fixture
def vocabulary():
    return build_vocabulary(["A dog runs.", "a café dog", "a café"], min_count=2)


def test_frequent_words_are_numbered_after_the_special_ones(vocabulary):
    assert (vocabulary.words[4:], len(vocabulary)) == (("a", "café", "dog"), 7)
    assert vocabulary.encode("A dog runs") == [4, 6, UNKNOWN]
    assert vocabulary.decode([START, 4, PAD, 6, END, 5]) == "a dog"
    assert vocabulary.unknown_rate(["a dog runs", "a"]) == 0.25
    assert vocabulary.unknown_rate([]) == 0


@pytest.mark.parametrize("captions, min_count", [(400, 1), (5000, 3), (12_000, 5), (30_000, 5)])
def test_the_threshold_suits_the_corpus(captions, min_count):
    assert build_vocabulary("cat" for _ in range(captions)).min_count == min_count


@pytest.mark.parametrize("captions, message", [(["..."], "no captions"), (["a cat"], "Lower min_count")])
def test_an_empty_vocabulary_is_refused(captions, message):
    with pytest.raises(DataError, match=message):
        build_vocabulary(captions, min_count=2)


def test_saving_and_loading(vocabulary, tmp_path):
    path = tmp_path / "vocabulary.json"
    vocabulary.save(path)
    assert Vocabulary.load(path) == vocabulary
    path.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(DataError, match="version 99.*Upgrade"):
        Vocabulary.load(path)
    path.write_text("{")
    with pytest.raises(DataError, match="cannot be read as a vocabulary"):
        Vocabulary.load(path)


@pytest.mark.parametrize(
    "caption, tokens",
    [
        ("سگ\u200cها می\u200cدوند", ["سگ\u200cها", "می\u200cدوند"]),
        ("ශ්\u200dරී", ["ශ්\u200dරී"]),
        ("İki KEDİ", ["iki", "kedi"]),
        ("a \U0001f468\u200d\U0001f373 cooks\u200c \u200cfish", ["a", "cooks", "fish"]),
    ],
)
def test_joiners_and_the_dotted_i(caption, tokens):
    assert tokenize(caption) == tokens
