from itertools import product

import pytest
import torch

from models.captioners.batch import END, PAD, START, UNKNOWN
from models.captioners.loops import block_loops, has_loop
from models.captioners.search import (
    SYNC_INTERVAL,
    beam_search,
    mask_special_words,
    sample_sentences,
    stratified_samples,
)

WORDS = 7


class Table:
    """A decoder whose next word depends on the video, the last word and the one before."""

    def __init__(self, seed, videos=3, **bias):
        logits = 2 * torch.randn(videos, WORDS, WORDS, WORDS, generator=torch.Generator().manual_seed(seed))
        logits[..., END] += bias.get("end", 0)
        logits[..., UNKNOWN] += bias.get("unknown", 0)
        self.table = logits.log_softmax(-1)
        self.encoded = {"video": torch.arange(videos)}

    def start(self, encoded):
        return {"before": torch.zeros_like(encoded["video"])}

    def step(self, encoded, state, words):
        return self.table[encoded["video"], state["before"], words], {"before": words}

    def total(self, video, sentence):
        history = [PAD, START, *sentence]
        return sum(self.table[video, history[i], history[i + 1], word] for i, word in enumerate(sentence))


def written(sentences):
    return [[word for word in words if word != PAD] for words in sentences.tolist()]


@pytest.mark.parametrize("seed", range(8))
def test_width_one_is_greedy(seed):
    decoder = Table(seed)
    for video, found in enumerate(written(beam_search(decoder, decoder.encoded, 1, 20))):
        history = [PAD, START]
        while history[-1] != END and len(history) < 22:
            allowed = [END] * (len(history) > 2) + [4, 5, 6]
            history.append(
                max(allowed, key=lambda word: decoder.table[video, history[-2], history[-1], word])
            )
        assert found[:20] == history[2:]


@pytest.mark.parametrize(("seed", "penalty"), list(product(range(4), (0.0, 1.0))))
def test_a_beam_that_holds_everything_finds_the_best_sentence(seed, penalty):
    decoder = Table(seed)
    sentences = [[*words, END] for length in (1, 2, 3) for words in product((4, 5, 6), repeat=length)]
    for video, found in enumerate(written(beam_search(decoder, decoder.encoded, 130, 3, penalty))):
        assert found == max(sentences, key=lambda words: decoder.total(video, words) / len(words) ** penalty)


def test_early_stopping_keeps_a_long_sentence_from_overtaking_one_that_has_ended():
    decoder = Table(0, videos=1)
    chances = torch.full((WORDS, WORDS), 1e-9)  # of the next word, given the last
    chances[START, 4], chances[START, 5], chances[4, END], chances[5, 6], chances[6, END] = (
        0.5,
        0.4,
        0.9,
        1,
        1,
    )
    decoder.table = chances.log().expand(1, WORDS, -1, -1)
    found = (
        beam_search(decoder, decoder.encoded, 2, 20, early_stopping=stops_early)
        for stops_early in (False, True)
    )
    assert [written(beams) for beams in found] == [[[5, 6, END]], [[4, END]]]


def test_a_beam_that_never_ends_is_still_returned():
    decoder = Table(0, end=-1e4)
    for words in written(beam_search(decoder, decoder.encoded, 3, 5)):
        assert len(words) == 5
        assert END not in words


@pytest.mark.parametrize("width", [1, 3, 20])
def test_never_the_unknown_word_and_never_nothing(width):
    decoder = Table(0, unknown=50, end=30)
    for words in written(beam_search(decoder, decoder.encoded, width, 5)):
        assert words[0] > UNKNOWN
        assert not {UNKNOWN, START} & set(words)


def test_a_video_is_searched_as_if_it_were_alone():
    decoder = Table(3, videos=6)
    together = written(beam_search(decoder, decoder.encoded, 3, 8))
    assert together == [
        written(beam_search(decoder, {"video": torch.tensor([v])}, 3, 8))[0] for v in range(6)
    ]


@pytest.mark.parametrize(("seed", "width"), list(product(range(4), (1, 3, 9))))
def test_stepping_every_beam_and_seldom_syncing_as_on_a_gpu_finds_the_same(monkeypatch, seed, width):
    decoder = Table(seed, videos=5)
    expected = written(beam_search(decoder, decoder.encoded, width, 11))
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert written(beam_search(decoder, decoder.encoded, width, 11)) == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_on_cuda_the_host_does_not_wait_at_each_word():
    decoder = Table(0)
    decoder.table, decoder.encoded = decoder.table.cuda(), {"video": torch.arange(3).cuda()}
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = beam_search(decoder, decoder.encoded, 3, SYNC_INTERVAL - 2)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert written(found) == written(beam_search(Table(0), Table(0).encoded, 3, SYNC_INTERVAL - 2))


def test_sentences_are_sampled_as_often_as_their_log_probabilities_say():
    torch.manual_seed(0)
    sentences, log_probs = sample_sentences(Table(1), {"video": torch.zeros(4000, dtype=torch.long)}, 2)
    commonest = sentences[log_probs.sum(1).argmax()]
    share = (sentences == commonest).all(1).float().mean()
    assert abs(share - log_probs.sum(1).max().exp()) < 0.03


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_stratified_samples_follow_the_tempered_distribution(temperature):
    decoder, count = Table(3), 4000
    drawn = stratified_samples(decoder, {"video": torch.tensor([1])}, torch.full((count,), temperature), 5)
    first = (mask_special_words(decoder.table[1, PAD, START][None], 0) / temperature).softmax(1)[0]
    second = (mask_special_words(decoder.table[1, START], 1) / temperature).softmax(1)
    found = torch.bincount(drawn[:, 0] * WORDS + drawn[:, 1], minlength=WORDS**2) / count
    torch.testing.assert_close(found, (first[:, None] * second).flatten(), rtol=0, atol=0.015)
    assert not drawn[(drawn == END).cumsum(1) > (drawn == END)].any()  # only PAD follows an end


def loops(words):
    return has_loop(["    ab7"[word] for word in words])


@pytest.mark.parametrize("seed", range(6))
def test_no_word_follows_itself_and_no_phrase_comes_a_third_time(seed):
    decoder, repeatable = Table(seed, end=-30), torch.arange(WORDS) == 6
    first, cold = {"video": torch.arange(1)}, torch.full((4,), 0.1)
    assert any(loops(sentence) for sentence in written(beam_search(decoder, decoder.encoded, 1, 29)))
    found = [beam_search(decoder, decoder.encoded, width, 29, 1, repeatable) for width in (1, 3)]
    for sentences in [*found, stratified_samples(decoder, first, cold, 29, repeatable)]:
        assert not any(loops(words) for words in written(sentences))


@pytest.mark.parametrize(
    ("words", "blocked"),
    [([4], [4]), ([6, 6], []), ([4, 5, 4], [4]), ([4, 5, 4, 5, 4], [4, 5]), ([4, 5, 6, 4, 5, 6], [])],
)
def test_nothing_but_a_loop_is_blocked(words, blocked):
    scores = block_loops(torch.zeros(1, WORDS), torch.tensor([words]), torch.arange(WORDS) == 6)
    assert scores[0].isinf().nonzero().flatten().tolist() == blocked


@pytest.mark.parametrize(
    ("caption", "expected"),
    [("a a", True), ("on a on a on a", True), ("a man and a man", False), ("1 0 0", False), ("妈 妈", False)],
)
def test_what_counts_as_a_loop(caption, expected):
    assert has_loop(caption.split()) == expected
