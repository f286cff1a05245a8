import numpy as np
import pytest

from pipeline.grounding.embeddings import pooled, unit
from pipeline.retrieval.vectors import HUB_WEIGHT, Vectors, VectorWriter, best_rows

AXES = np.eye(8, dtype=np.float32)


def written(folder, shots, bank=AXES[-1:], block=2):
    """`shots` are lists of frames."""
    mask = np.arange(4) < np.array([[len(frames)] for frames in shots])
    features = np.zeros((*mask.shape, bank.shape[1]), np.float32)
    features[mask] = np.concatenate(shots)
    writer = VectorWriter(folder, mask.sum(1), bank)
    for first in range(0, len(shots), block):
        writer.add(features[first : first + block], mask[first : first + block])
    writer.finish()
    return Vectors(folder)


def scores(vectors, query, hub_weight=HUB_WEIGHT):
    return np.array([vectors.score(row, query, hub_weight) for row in range(len(vectors.shot_hubness))])


def test_an_embedding_weighs_its_frames_alike_whatever_their_lengths():
    assert pooled(np.stack([9 * AXES[0], AXES[1], 0 * AXES[2]])) == pytest.approx(unit(AXES[0] + AXES[1]))


def test_one_frame_that_matches_beats_a_shot_that_is_near_throughout(tmp_path):
    near = unit(2 * AXES[0] + AXES[1])
    vectors = written(tmp_path, [[AXES[3]], [near, near], [AXES[1], AXES[0], AXES[2]]])
    assert scores(vectors, AXES[0]) == pytest.approx([0, near[0], 1], abs=1e-3)


def test_a_shot_that_is_near_every_query_gives_way(tmp_path):
    vectors = written(tmp_path, [[AXES[0] + AXES[7]], [AXES[0] + 1.2 * AXES[1]]])
    assert scores(vectors, AXES[0]).argmax() == 1 and scores(vectors, AXES[0], hub_weight=0).argmax() == 0


def test_the_codes_keep_the_best_shots_among_the_first_few(tmp_path):
    rng = np.random.default_rng(0)
    # As in real embeddings, the values share a large mean and differ in their spreads.
    frames = unit(rng.normal(rng.normal(0, 2, 768), rng.uniform(0.2, 2, 768), (3000, 1, 768))).astype("f")
    vectors = written(tmp_path, list(frames), np.zeros((1, 768), "f"), block=512)
    assert vectors.codes.levels.nbytes == 3000 * 192
    for query in unit(rng.normal(size=(5, 768))).astype("f"):
        exact, rough = frames[:, 0] @ query, vectors.rough_scores(query, 0)
        assert np.std(rough - exact) < 0.4 * np.std(exact) and abs(np.mean(rough - exact)) < 0.1 * np.std(
            exact
        )
        assert set(best_rows(exact, 5)) <= set(best_rows(rough, 150))


def test_one_shot_alone_has_its_exact_score(tmp_path):
    assert written(tmp_path, [[AXES[0] + AXES[1]]]).rough_scores(AXES[0], 0) == pytest.approx(
        [0.5**0.5], abs=1e-4
    )


def test_ties_keep_their_order():
    assert best_rows(np.array([1, 3, 2, 3, 2]), 3).tolist() == [1, 3, 2]
