import numpy as np

from data.corpus import Item
from pipeline.features.store import Store, write_store
from pipeline.scoring import baselines
from pipeline.scoring.baselines import constant_sentence, nearest_captions, nearest_items


def training(**captions):
    return [Item(name, f"{name}.mp4", "train", tuple(texts)) for name, texts in captions.items()]


def store_of(path, vectors):
    """Each item has its vector as one real frame, and then padding that must not count."""
    rows = [
        {"features": np.array([vector, np.roll(vector, 1) * 50], np.float32), "mask": np.array([True, False])}
        for vector in vectors.values()
    ]
    write_store(path, list(vectors), rows[0], {}, 16, rows)
    return Store(path)


def test_the_constant_sentence_is_the_one_that_suits_most_items_not_the_most_repeated():
    items = training(
        a=["no sound here"] * 4,
        b=["a man is cooking rice", "a man is cooking"],
        c=["a man is cooking soup"],
        d=["a man is cooking eggs"],
        e=["dogs bark"],
        f=["rain falls"],
        g=["birds sing"],
    )
    assert constant_sentence(items) == "a man is cooking"


def test_nearest_items_agree_with_a_plain_search_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "READ_BLOCK", 7)
    monkeypatch.setattr(baselines, "QUERY_BLOCK", 4)
    vectors = np.random.default_rng(0).normal(size=(40, 6)) + 10
    ids = [str(row) for row in range(40)]
    centred = vectors - vectors[:30].mean(axis=0)
    cosines = centred[30:] @ centred[:30].T / np.linalg.norm(centred[:30], axis=1)
    store = store_of(tmp_path / "store", dict(zip(ids, vectors, strict=True)))
    assert nearest_items(store, ids[:30], ids[30:]) == cosines.argmax(axis=1).tolist()


def test_the_neighbour_is_a_training_item_and_gives_its_most_typical_caption(tmp_path):
    items = training(
        dog=["my holiday", "a brown dog runs", "a brown dog runs fast", "the dog runs"],
        cat=["a cat sleeps"],
        undecodable=["never chosen"],
    )
    vectors = {"dog": [1, 0], "cat": [0, 1], "x": [0.9, 0.2], "twin of x": [0.9, 0.2], "y": [0.1, 0.8]}
    nearest = nearest_captions(items, store_of(tmp_path / "store", vectors), ["x", "twin of x", "y"])
    assert nearest == {"x": "a brown dog runs", "twin of x": "a brown dog runs", "y": "a cat sleeps"}
