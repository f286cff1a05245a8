"""Finds the verb that names a caption's main action."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from pipeline.labels.words import BE, Form, Word, word_at

RELATIVES = frozenset({"who", "that", "which", "whom", "whose"})
SUBORDINATORS = frozenset({"while", "as", "when", "where", "because", "how", "what", "whilst", "if", "until"})
SINGULAR_DETERMINERS = frozenset({"a", "an", "one", "another", "this", "each", "every"})
_AUXILIARIES = BE | {"has", "have", "had"}


class Kind(IntEnum):
    """The kinds of verb candidate, from the likeliest to be the main verb to the least likely."""

    FINITE = 0  # A man runs; a man is running.
    PARTICIPLE = 1  # A man running.
    PAST = 2  # A man jumped; a man dressed in black.
    DOUBTFUL = 3  # The man show how to cook; a talk show on stage.


@dataclass(frozen=True)
class Verb:
    start: int  # This is the position of its first auxiliary, or of the verb itself if it has none.
    position: int
    kind: Kind
    passive: bool = False


def main_verb(words: Sequence[Word]) -> Verb | None:
    """Return the main clause's finite verb, or else the likeliest other. "Be" is the last resort."""
    verbs = list(_verbs(words))
    finite = _main_clause_verb(words, verbs)
    if finite and words[finite.position].verb != "be":
        return finite
    actions = [verb for verb in verbs if words[verb.position].verb != "be"]
    if finite:  # Examples: "there is a man cooking", "this is a clip of a man who cooks".
        actions = [verb for verb in actions if verb.kind is not Kind.DOUBTFUL]
    # The first clause that has a verb is the main one.
    actions = [verb for verb in actions if not _has(words[actions[0].position : verb.start], SUBORDINATORS)]
    if actions and _is_main_verb(words, actions[0]):
        return actions[0]
    return min(actions, key=lambda verb: verb.kind, default=finite)


def has_finite_verb(words: Sequence[Word]) -> bool:
    """Return whether the main clause has a finite verb, unlike "a man running" and "a dog that barks"."""
    return _main_clause_verb(words, list(_verbs(words))) is not None


def _is_main_verb(words: Sequence[Word], verb: Verb) -> bool:
    """Return whether `verb` is the main verb: "a man applied cream", not "a man dressed in black"."""
    following = word_at(words, verb.position + 1)
    if verb.kind is Kind.PAST:
        return following.form is Form.ING or not following.tagged("IN", "NN")
    return following.tagged("DT", "PRP")


def _main_clause_verb(words: Sequence[Word], verbs: list[Verb]) -> Verb | None:
    clause_start = 0
    for number, verb in enumerate(verbs):
        if verb.kind is not Kind.FINITE:
            continue
        if verb.start == 1 or not _has(words[clause_start : verb.start], RELATIVES | SUBORDINATORS):
            if not _is_in_subject(words, verb, verbs[number + 1 :]):
                return verb
        else:
            clause_start = verb.position
    return None


def _is_in_subject(words: Sequence[Word], verb: Verb, later: list[Verb]) -> bool:
    """Return whether a candidate is a noun, like "games" in "people in video games are running"."""
    rival = next((other for other in later if other.kind is Kind.FINITE), None)
    if rival is None or not words[verb.start].tagged("NN") or words[rival.start].tagged("NN"):
        return False
    between = words[verb.position + 1 : rival.start]
    if _has(between, RELATIVES | SUBORDINATORS | {"then", "and", "but"}):
        return False
    # A noun phrase after the candidate is its object, unless the candidate ends an opening "in video games".
    return words[0].tagged("IN") or not word_at(between, 0).tagged("DT", "PRP")


def _verbs(words: Sequence[Word]) -> Iterator[Verb]:
    position = 0
    while position < len(words):
        word, previous, following = (word_at(words, position + offset) for offset in (0, -1, 1))
        is_modal = word.tagged("MD") and not previous.tagged("DT", "JJ")
        if word.text in _AUXILIARIES or is_modal or _is_passive_get(word, following):
            verb = _verb_group(words, position)
        else:
            kind = _kind(words, position)
            passive = word.form is Form.PAST and following.text == "by"
            verb = None if kind is None else Verb(position, position, kind, passive)
        if verb:
            yield verb
        position = (verb.position if verb else position) + 1


def _verb_group(words: Sequence[Word], start: int) -> Verb | None:
    """Parse from an auxiliary to its main verb: "is slowly being cut", "is water skiing"."""
    kind = Kind.PARTICIPLE if words[start].form is Form.ING or words[start].text == "be" else Kind.FINITE
    last = start
    for position in range(start + 1, len(words)):
        word, auxiliary, following = words[position], words[last], word_at(words, position + 1)
        if word.text in _AUXILIARIES or _is_passive_get(word, following):
            last = position
        elif word.tagged("RB") or word.text in ("all", "both") or _is_compound(auxiliary, word, following):
            continue
        elif _takes_auxiliary(word, auxiliary):
            return Verb(start, position, kind, passive=auxiliary.verb in ("be", "get") and word.may_be_past)
        else:
            break
    return Verb(start, last, kind) if words[last].verb else None


def _is_compound(auxiliary: Word, word: Word, following: Word) -> bool:
    """Return whether the word starts a compound verb, as in "is water skiing"."""
    return (
        auxiliary.text in BE and bool(word.noun) and word.form is not Form.ING and following.form is Form.ING
    )


def _is_passive_get(word: Word, following: Word) -> bool:
    return word.verb == "get" and following.may_be_past


def _takes_auxiliary(word: Word, auxiliary: Word) -> bool:
    if auxiliary.tagged("MD"):
        return word.form is Form.BASE
    if auxiliary.text in BE:  # Base forms count too, since "a man is carry a fish" is a common slip.
        return word.form in (Form.ING, Form.PAST) or (word.form is not None and not word.tagged("JJ"))
    return word.may_be_past


def _kind(words: Sequence[Word], position: int) -> Kind | None:
    """Return the kind of verb that a word with no auxiliary is, or None if it is not a verb."""
    word, previous, following = (word_at(words, position + offset) for offset in (0, -1, 1))
    if word.form is None:
        return None
    if word.form is Form.ING:
        return Kind.PARTICIPLE if _is_participle(word, previous) else None
    # A base form may be an imperative or an infinitive, as in "add the onions" and "how to cook".
    if word.form is Form.BASE and (position == 0 or previous.tagged("TO")):
        if following.tagged("DT", "PRP") or not word.tagged("NN", "JJ") or position == 1:
            return Kind.DOUBTFUL
        return Kind.DOUBTFUL if word_at(words, position - 2).text == "how" else None
    if not _may_follow_subject(words, position):
        return None
    if word.form is Form.PAST or word.tagged("VBD", "VBN"):
        return Kind.FINITE if following.tagged("DT", "PRP", "CD") else Kind.PAST
    if following.text in _AUXILIARIES or (following.text == "of" and word.noun):
        return None
    return Kind.FINITE if _is_present_tense(words, position) else Kind.DOUBTFUL


def _is_participle(word: Word, previous: Word) -> bool:
    """Return whether an -ing word is a participle, unlike in "a cooking show" and "in the building"."""
    if previous.tagged("DT", "PRP$", "IN", "POS") and previous.text not in SUBORDINATORS:
        return False
    return not (previous.tagged("JJ") and word.tagged("NN", "JJ") and word.noun)


def _may_follow_subject(words: Sequence[Word], position: int) -> bool:
    word, previous = words[position], words[_before_adverbs(words, position)]
    if position == 0 or previous.tagged("PRP$"):
        return False
    if previous.tagged("JJ", "CD"):  # Accept "a man in black runs", but not "in black shorts".
        return word.tagged("VB") or (word.form is Form.THIRD_PERSON and _phrase_is_singular(words, position))
    if previous.tagged("VB"):
        return previous.noun is not None and previous.form is not Form.ING
    return previous.tagged("NN", "PRP", "WP") or previous.text in RELATIVES | {"each"}


def _is_present_tense(words: Sequence[Word], position: int) -> bool:
    """Return whether the word is a present-tense verb: "a man plays guitar", not "a man in a race car"."""
    word, following = words[position], word_at(words, position + 1)
    previous = words[_before_adverbs(words, position)]
    if word.noun is None or previous.tagged("PRP", "W") or words[position - 1].tagged("RB"):
        return word.form is Form.THIRD_PERSON or not word.tagged("JJ")
    if following.tagged("VBZ"):
        return False
    if word.form is Form.BASE:
        return previous.plural
    return word.tagged("VB") or following.tagged("DT", "PRP") or _phrase_is_singular(words, position)


def _phrase_is_singular(words: Sequence[Word], position: int) -> bool:
    """Return whether the determiner is singular, which makes "spins" a verb in "a red square spins"."""
    for word in reversed(words[:position]):
        if not word.tagged("NN", "JJ", "VB", "RB"):
            return word.text in SINGULAR_DETERMINERS
    return False


def _before_adverbs(words: Sequence[Word], position: int) -> int:
    position -= 1
    while position > 0 and words[position].tagged("RB"):
        position -= 1
    return position


def _has(words: Sequence[Word], texts: frozenset[str]) -> bool:
    return any(word.text in texts for word in words)
