import numpy as np
import pytest

from pipeline.grounding.embeddings import pooled, unit
from pipeline.retrieval.vectors import Vectors, VectorWriter

AXES = np.eye(8, dtype=np.float32)


def written(folder, shots, bank=AXES[-1:], block=2):
    """`shots` are lists of frames."""
    mask = np.arange(4) < np.array([[len(frames)] for frames in shots])
    features = np.zeros((*mask.shape, 8), np.float32)
    features[mask] = np.concatenate(shots)
    writer = VectorWriter(folder, mask.sum(1), bank)
    for first in range(0, len(shots), block):
        writer.add(features[first : first + block], mask[first : first + block])
    return Vectors.load(folder)


def test_an_embedding_weighs_its_frames_alike_whatever_their_lengths():
    assert pooled(np.stack([9 * AXES[0], AXES[1], 0 * AXES[2]])) == pytest.approx(unit(AXES[0] + AXES[1]))


def test_one_frame_that_matches_beats_a_shot_that_is_near_throughout(tmp_path):
    near = unit(2 * AXES[0] + AXES[1])
    vectors = written(tmp_path, [[AXES[3]], [near, near], [AXES[1], AXES[0], AXES[2]]])
    assert (vectors.shots @ AXES[0]).argmax() == 1
    rows, scores = vectors.rank(AXES[0], top=9)
    assert rows.tolist() == [2, 1, 0] and scores == pytest.approx([1, near[0], 0], abs=1e-3)


def test_a_shot_that_is_near_every_query_gives_way(tmp_path):
    vectors = written(tmp_path, [[AXES[0] + AXES[7]], [AXES[0] + 1.2 * AXES[1]]])
    assert vectors.rank(AXES[0], 1)[0] == [1] and vectors.rank(AXES[0], 1, hub_weight=0)[0] == [0]


def test_the_search_of_single_frames_is_exact_and_ties_keep_their_order(tmp_path):
    frames = unit(np.random.default_rng(0).normal(size=(300, 1, 8))).astype(np.float32)
    frames[250] = frames[7]
    vectors = written(tmp_path, list(frames), block=64)
    rows, scores = vectors.rank(frames[7, 0], 150, hub_weight=0)
    assert rows[:2].tolist() == [7, 250]
    assert scores == pytest.approx(np.sort(frames[:, 0] @ frames[7, 0])[::-1][:150], abs=1e-3)
