"""The score and the choice among captions, with a text tower in which each word has its own axis."""

import numpy as np
import pytest

from models.captioners.batch import Caption
from pipeline.grounding.embeddings import unit
from pipeline.grounding.phrases import phrases_of, plainer_forms
from pipeline.grounding.score import Grounding, distinct_share
from pipeline.grounding.text_encoder import BANK_FILE
from pipeline.trained.reranking import Reranker

WORDS = ["other", "dog", "cat", "beach", "ball", "river", "valley", "people", "microphone"]


def embedding(text):
    return unit(np.array([0.1 if word == "other" else float(word in text) for word in WORDS], np.float32))


def frames(*texts):
    return np.stack([*map(embedding, texts)]) * 7  # Stored vectors do not have length 1.


@pytest.fixture
def grounding(monkeypatch, tmp_path):
    np.save(tmp_path / BANK_FILE, frames("people") / 7)
    monkeypatch.setattr("pipeline.grounding.score.TextEncoder", lambda _: embedding)
    monkeypatch.setattr("pipeline.grounding.score.CACHED_TEXTS", 2)
    return Grounding(tmp_path)


def test_a_text_is_embedded_once_for_each_tower(grounding, monkeypatch, tmp_path):
    known = grounding.embed("a dog")
    monkeypatch.setattr("pipeline.grounding.score.TextEncoder", lambda _: lambda text: -embedding(text))
    assert Grounding(tmp_path).embed("A dog") is known
    np.save(tmp_path / BANK_FILE, frames("cat"))
    np.testing.assert_array_equal(Grounding(tmp_path).embed("a dog"), -known)


@pytest.mark.parametrize(
    ("caption", "phrases"),
    [
        ("A brown dog is chasing a ball on the beach.", ["a brown dog", "chasing", "a ball", "the beach"]),
        ("a close-up of a man's hand, with 2.5 kg", ["a close-up", "a man's hand", "2.5 kg"]),
        ("海辺の犬", ["海辺の犬"]),
        (" ... ", []),
    ],
)
def test_phrases(caption, phrases):
    assert phrases_of(caption) == phrases


@pytest.mark.parametrize(
    ("sentence", "forms"),
    [
        (
            "A man is singing into a microphone on stage.",
            ["A man is singing.", "A man is singing into a microphone."],
        ),
        ("A dog runs fast, with a large, red ball.", ["A dog runs fast."]),
        ("A tall diver is in the water.", []),
        ('A big sign says "Made in Spain".', []),
        ("A man in a suit.", []),
    ],
)
def test_plainer_forms_are_whole(sentence, forms):
    assert plainer_forms(sentence) == forms


def test_one_false_phrase_lowers_a_good_caption_by_more_than_it_lowers_the_cosine(grounding):
    scene, true = frames("dog beach ball"), "a dog on a beach with a ball"
    false = f"{true} and a cat"
    cosine_loss = grounding.cosines(true, scene)[0] - grounding.cosines(false, scene)[0]
    assert grounding.score(true, scene) - grounding.score(false, scene) > cosine_loss > 0
    assert grounding.score(" ", scene) == 0


def test_a_picture_that_suits_any_text_supports_a_caption_less(grounding):
    assert grounding.score("a dog", frames("dog people")) < grounding.score("a dog", frames("dog cat")) - 0.1


def test_a_phrase_may_be_in_any_frame(grounding):
    _, in_two_frames = grounding.cosines("a dog and a cat", frames("dog", "cat"))
    _, in_one_frame = grounding.cosines("a dog and a cat", frames("dog"))
    assert in_two_frames == pytest.approx([1, 1]) and in_one_frame == pytest.approx([1, 0], abs=0.02)


def test_a_caption_that_fits_several_items_finds_only_one(grounding):
    store = {"a": frames("dog beach"), "b": frames("dog ball"), "c": frames("cat")}
    captions = {"a": "a dog", "b": "A dog.", "c": "a cat", "undecodable": "a river"}
    scores = grounding.score_items(captions, store)
    assert {name: row["self-retrieval"] for name, row in scores.items()} == {"a": 100, "b": 0, "c": 100}
    assert distinct_share(list(captions.values())) == 75


def test_an_invented_actor_or_detail_is_dropped(grounding):
    def choose(*answers):
        return Reranker(grounding, 1).choose_answer([*map(Caption, answers)], frames("river valley")).text

    assert choose("A group of people are dancing.", "A river in a valley.") == "A river in a valley."
    assert choose("A river in a valley with a dog.", "People are talking.") == "A river in a valley."


def test_mbr_gives_up_a_little_cider_for_truth_but_not_much_and_not_in_another_language(grounding):
    def choose(first, second, lead, weight=0.1):
        ranked = [(Caption(first), 1 + lead), (Caption(second), 1.0)]
        return Reranker(grounding, weight).choose_sample(ranked, frames("dog")).text

    assert choose("a cat is running", "a dog is running", lead=0.1) == "a dog is running"
    assert choose("a cat is running", "a dog is running", lead=5) == "a cat is running"
    assert choose("eine katze läuft schnell", "ein dog läuft", lead=0.1) == "eine katze läuft schnell"
