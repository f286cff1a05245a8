"""The default extractor: the main verb, and the heads of the noun phrases on either side of it."""

from collections.abc import Sequence

from pipeline.labels.triple import CONTAINERS, Triple
from pipeline.labels.verbs import SUBORDINATORS, Verb, has_finite_verb, main_verb
from pipeline.labels.words import Form, Word, is_english, read_words, word_at


def extract(captions: Sequence[str]) -> list[Triple]:
    return [_triple(read_words(caption)) for caption in captions]


def is_sentence(caption: str) -> bool:
    """Return whether a caption is a whole English sentence."""
    words = read_words(caption)
    return is_english(words) and has_finite_verb(words)


def _triple(words: Sequence[Word]) -> Triple:
    if not is_english(words):
        return Triple()
    verb = main_verb(words)
    if verb is None:
        return Triple(_first_head(words))
    subject, lemma = _subject(words[: verb.start]), words[verb.position].verb
    if verb.passive:  # "An onion is cut by a man" has the same triple as "a man cuts an onion".
        return Triple(_agent(words, verb), lemma, subject)
    if subject is None and lemma == "be":  # Example: "there is a dog".
        return Triple(_object(words, verb), lemma)
    return Triple(subject, lemma, _object(words, verb))


def _subject(words: Sequence[Word]) -> str | None:
    start = 0
    if word_at(words, 0).tagged("IN"):  # Skip an opening phrase, as in "in a kitchen a woman cooks".
        start = next((index for index in range(2, len(words)) if words[index].tagged("DT", "PRP", "CD")), 0)
    elif (
        word_at(words, 0).text == "it" and word_at(words, 1).verb == "be"
    ):  # Example: "it is a cat drinking".
        start = 2
    return _first_head(words[start:])


def _object(words: Sequence[Word], verb: Verb) -> str | None:
    """Return the direct object, or else that of a preposition after the verb: "plays with a ball"."""
    rest = words[verb.position + 1 :]
    for position, word in enumerate(rest):
        if word.text in SUBORDINATORS or (word.tagged("TO") and word_at(rest, position + 1).tagged("VB")):
            return None
        if not word.tagged("IN", "TO", "RP", "RB"):
            return _head(rest[position:])
    return None


def _agent(words: Sequence[Word], verb: Verb) -> str | None:
    by = next((index for index in range(verb.position, len(words)) if words[index].text == "by"), None)
    return None if by is None else _head(words[by + 1 :])


def _first_head(words: Sequence[Word]) -> str | None:
    heads = (_head(words[start:]) for start in range(len(words)) if words[start].verb != "be")
    return next(filter(None, heads), None)


def _head(words: Sequence[Word]) -> str | None:
    """Return the last noun of the phrase that `words` begin with."""
    head: Word | None = None
    for position, word in enumerate(words):
        if word.tag == "PRP" and head is None:
            return word.text
        if word.tagged("POS") or (word.text == "of" and (head is None or head.noun in CONTAINERS)):
            head = None  # The head comes later, as in "a man's hand" and "a group of men".
        elif _ends_phrase(words, position, head):
            break
        elif word.noun:
            head = word
    return head.noun if head else None


def _ends_phrase(words: Sequence[Word], position: int, head: Word | None) -> bool:
    word, previous = words[position], word_at(words, position - 1)
    if word.tagged("DT", "PDT", "PRP$", "CD", "RB"):
        return head is not None
    if word.tagged("CC"):  # The phrase continues between adjectives, as in "a black and white dog".
        return not (previous.tagged("JJ") and word_at(words, position + 1).tagged("JJ"))
    if word.verb == "be" or not word.tagged("NN", "JJ", "VB"):
        return True
    return previous.tagged("NN") and word.form in (Form.ING, Form.PAST) and word.tagged("VB")
