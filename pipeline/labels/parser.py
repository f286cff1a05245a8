"""The `spacy` extractor: the root verb of a dependency parse, with its subject and object."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from pipeline.labels.triple import CONTAINERS, Triple
from pipeline.labels.words import is_english, look_up, read_words
from pipeline.runtime.errors import PipelineError

MODEL = "en_core_web_sm"


def extract(captions: Sequence[str]) -> list[Triple]:
    documents = load_parser().pipe(" ".join(caption.split()) for caption in captions)
    return [
        _triple(root_of(document)) if is_english(read_words(document.text)) else Triple()
        for document in documents
    ]


@cache
def load_parser() -> Any:
    try:
        import spacy

        return spacy.load(MODEL, exclude=["ner"])
    except (ImportError, OSError) as error:
        raise PipelineError(
            f"The spacy extractor needs spaCy and its {MODEL} model, but: {str(error).splitlines()[0]}\n"
            f"Run `pip install spacy` and `python -m spacy download {MODEL}`, or use the rules extractor."
        ) from None


def root_of(document: Any) -> Any:
    return next(document.sents).root


def _triple(root: Any) -> Triple:
    verb = root
    if root.pos_ != "VERB" or root.lemma_ == "be":  # Examples: "a man cooking", "there is a man cooking".
        actions = (token for token in root.subtree if token.pos_ == "VERB" and token.dep_ != "amod")
        verb = next((token for token in actions if token.lemma_ != "be"), root)
    if verb.pos_ not in ("VERB", "AUX"):
        return Triple(_noun(root))

    # spaCy's lemmas turn "riding" into "rid" and "staring" into "star".
    lemma = look_up(verb.lower_).verb or verb.lemma_.lower()
    patient = _child(verb, "nsubjpass")
    if patient is not None:
        return Triple(_noun(_child(_child(verb, "agent"), "pobj")), lemma, _noun(patient))
    subject = verb.head if verb.dep_ in ("acl", "relcl") else _child(verb, "nsubj")
    if subject is None:
        subject = _child(root, "nsubj") or _child(root, "attr")
    target = _child(verb, "dobj") or _child(_child(verb, "prep"), "pobj")
    return Triple(_noun(subject), lemma, _noun(target))


def _child(token: Any, relation: str) -> Any:
    return None if token is None else next((c for c in token.children if c.dep_ == relation), None)


def _noun(token: Any) -> str | None:
    if token is None:
        return None
    lemma = look_up(token.lower_).noun or token.lower_
    preposition = _child(token, "prep")
    if lemma in CONTAINERS and preposition is not None and preposition.lower_ == "of":
        return _noun(_child(preposition, "pobj")) or lemma
    return lemma
