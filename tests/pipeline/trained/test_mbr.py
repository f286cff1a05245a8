import numpy as np
import pytest
import torch

from models.captioners.batch import END, Caption
from pipeline.trained.generation import mbr_candidates
from pipeline.trained.mbr import Candidates, fit_neighbour_weight
from tests.models.captioners.toys import batch_of, network_of, videos_for
from tests.pipeline.trained.test_datastore import datastore_of


def test_the_samples_favour_the_networks_usual_sentence_and_the_neighbours_their_own():
    network = network_of("transformer", samples=40, neighbours=1).float()
    videos = videos_for(network, dtype=torch.float32)
    # Every video is "a b c" three times in four, and otherwise "d e f".
    batch = batch_of(videos, [[4, 5, 6]] * 12 + [[7, 8, 9]] * 4, [0, 1, 2, 3] * 4)
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(80):
        optimiser.zero_grad()
        network.loss(batch).backward()
        optimiser.step()
    first, second, *_ = mbr_candidates(network, videos, datastore_of(videos))
    chosen = [[video.ranked(weight)[0][0].text for weight in (0, 1)] for video in (first, second)]
    assert chosen == [["a b c", "a b c"], ["a b c", "d e f"]]


@pytest.mark.parametrize(
    ("texts", "whole_sentences", "expected"),
    [
        (["a man in a suit", "a a man talks", "a man is talking"], False, 0),
        (["a man in a suit", "a a man talks", "a man is talking"], True, 2),
        (["a a man", "a man talking", "un homme parle"], True, 1),
        (["a a", "the the", "man man"], True, 0),
    ],
)
def test_a_whole_sentence_is_preferred_where_there_is_one(texts, whole_sentences, expected):
    scores = np.array([3.0, 2.0, 1.0])
    candidates = Candidates(list(map(Caption, texts)), list(map(str.split, texts)), scores, scores)
    assert candidates.ranked(0.5, whole_sentences)[0][0].text == texts[expected]


def test_a_sample_that_never_ends_is_no_candidate():
    network = network_of("transformer", samples=10).float()
    network.word_bias.data[END] = -100
    videos = videos_for(network, dtype=torch.float32)
    found = mbr_candidates(network, videos, datastore_of(videos))
    assert [len(video.tokens) for video in found] == [1] * 4


@pytest.mark.parametrize(("weights", "expected"), [((1, 3), 0.75), ((2, -1), 0), ((0, 0), 0.5)])
def test_the_neighbour_weight_is_the_mixture_that_predicts_the_scores(weights, expected):
    estimates = np.random.default_rng(0).random((6, 2, 50))
    scores = [weights @ estimate + offset * any(weights) for offset, estimate in enumerate(estimates)]
    assert fit_neighbour_weight(
        [Candidates([], [], *estimate) for estimate in estimates], scores
    ) == pytest.approx(expected)
