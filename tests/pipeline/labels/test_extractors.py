import sys
import types
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data.demo import ACTIONS, COLOURS, SHAPES, DemoScene, Sprite
from pipeline.labels import parser
from pipeline.labels.triples import EXTRACTORS, Triple, extract_triples
from pipeline.runtime.errors import PipelineError

FOR_BOTH = {
    "A woman is slicing two tomatoes.": "woman slice tomato",
    "a boy is riding a horse": "boy ride horse",
    "the children are dancing": "child dance -",
    "a child plays with a ball": "child play ball",
    "a man in a blue shirt opened the door": "man open door",
    "a woman wearing a hat is singing a song": "woman sing song",
    "a girl who is wearing a coat feeds the ducks": "girl feed duck",
    "a group of men are pushing a car": "man push car",
    "a man playing a guitar": "man play guitar",
    "there is a dog chasing a cat": "dog chase cat",
    "an onion is being chopped by a chef": "chef chop onion",
    "the eggs are whisked": "- whisk egg",
    "a red car": "car - -",
    "": "- - -",
    "?!": "- - -",
    "一个男人在做饭": "- - -",
    "una mujer corta la cebolla": "- - -",
    "ein Mann spielt Gitarre in der Küche": "- - -",
    "de man is aan het koken": "- - -",
}
FOR_RULES = {
    "a yellow square shrinks": "square shrink -",
    "a blue circle is chasing the red square": "circle chase square",
    "a red square spins": "square spin -",
    "the green triangle bounces": "triangle bounce -",
    "a cook slices bacon strips": "cook slice strip",
    "she's washing the baby's hair": "she wash hair",
    "it s a cat drinking milk": "cat drink milk",
    "the dog isn't eating": "dog eat -",
    "a man is water skiing": "man ski -",
    "a cooking show host stirs the soup": "host stir soup",
    "in a kitchen a woman peels a potato": "woman peel potato",
    "a man singing while a woman plays the piano": "man sing -",
    "a man dressed in black playing drums": "man play drum",
    "a black and white dog barks": "dog bark -",
    "a boy gets hit by a ball": "ball hit boy",
    "the soccer highlights of the week are shown": "- show highlight",
    "a cat is meowing": "cat meow -",
    "a chef sautes the onions": "chef saute onion",
    "the man applied shaving cream": "man apply cream",
    "add the onions": "- add onion",
    "a dog is on a bed": "dog be bed",
}


def triple(text):
    return Triple(*(None if slot == "-" else slot for slot in text.split()))


@pytest.mark.parametrize(("caption", "expected"), (FOR_BOTH | FOR_RULES).items())
def test_rules(caption, expected):
    assert extract_triples([caption]) == [triple(expected)]


def test_spacy():
    pytest.importorskip("spacy")
    pytest.importorskip(parser.MODEL)
    actual = dict(zip(FOR_BOTH, extract_triples(list(FOR_BOTH), "spacy"), strict=True))
    assert actual == {caption: triple(expected) for caption, expected in FOR_BOTH.items()}


def test_every_demo_caption():
    things = [Sprite(*thing) for thing in product(COLOURS, SHAPES)]
    for subject, action, pushed in product(things, ACTIONS, things):
        captions = DemoScene(subject, action, pushed, background=0, height=0.5, leftwards=False).captions()
        expected = Triple(subject.shape, action, pushed.shape if action == "push" else None)
        assert set(extract_triples(captions)) == {expected}, captions


WORDS = sorted({word for caption in FOR_BOTH | FOR_RULES for word in caption.split()} | {"to", "can", "'s"})


@given(st.lists(st.lists(st.sampled_from(WORDS) | st.text(max_size=6), max_size=10).map(" ".join)))
def test_any_text_gives_a_triple_of_single_words(captions):
    triples = extract_triples(captions)
    assert len(triples) == len(captions)
    assert all(slot is None or [slot] == slot.lower().split() for slots in triples for slot in slots)


def test_a_repeated_caption_is_extracted_once(monkeypatch):
    seen = []
    monkeypatch.setitem(EXTRACTORS, "rules", lambda texts: seen.extend(texts) or [*map(Triple, texts)])
    assert [slots.subject for slots in extract_triples(["a", "b", "a"])] == ["a", "b", "a"]
    assert seen == ["a", "b"]


def test_an_unknown_extractor():
    with pytest.raises(PipelineError, match="'nltk'.*rules, spacy"):
        extract_triples(["a dog"], "nltk")


def without_model(name, **_):
    raise OSError(f"Can't find model {name!r}")


@pytest.mark.parametrize("spacy", [None, types.SimpleNamespace(load=without_model)])
def test_missing_spacy_says_what_to_install(monkeypatch, spacy):
    monkeypatch.setitem(sys.modules, "spacy", spacy)
    parser.load_parser.cache_clear()
    with pytest.raises(PipelineError, match="spacy download en_core_web_sm"):
        extract_triples(["a dog"], "spacy")
