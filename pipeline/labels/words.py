"""Looks up a word's possible parts of speech in TextBlob's and LemmInflect's word lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from data.tokens import tokenize


class Form(Enum):
    BASE = auto()  # push
    THIRD_PERSON = auto()  # pushes
    ING = auto()  # pushing
    PAST = auto()  # pushed, taken


@dataclass(frozen=True, slots=True)
class Word:
    """A word and its possible readings. The rules choose among them from its neighbours."""

    text: str
    tag: str  # This is the word's most common Penn Treebank tag.
    noun: str | None = None  # This is its lemma as a noun, if it can be one.
    verb: str | None = None  # This is its lemma as a verb, if it can be one.
    form: Form | None = None
    listed: bool = True  # The word is in the English dictionary.

    @property
    def plural(self) -> bool:
        return self.noun not in (None, self.text) or self.text in _PLURALS

    @property
    def may_be_past(self) -> bool:
        """Return whether the word can be a past form, including unchanged ones such as "cut" and "hit"."""
        return self.form is Form.PAST or self.text in _UNCHANGED_IN_PAST

    def tagged(self, *prefixes: str) -> bool:
        return self.tag.startswith(prefixes)


BE = frozenset({"is", "are", "was", "were", "am", "be", "been", "being"})

_PLURALS = frozenset({"people", "they", "we", "i", "you", "police", "both", "some", "two", "three"})
_UNCHANGED_IN_PAST = frozenset({"cut", "hit", "put", "set", "hurt", "shut", "split", "spread", "read", "run"})
_FUNCTION_TAGS = ("DT", "PDT", "IN", "TO", "CC", "CD", "PRP", "W", "MD", "EX", "RP", "POS")
# The lexicon is drawn from newspapers and tweets. These tags override it with the usual reading in captions.
_TAGS = {
    **dict.fromkeys(("up", "down", "out", "off", "away", "back"), "RP"),
    **dict.fromkeys(("someone", "somebody", "something", "everyone", "everybody"), "PRP"),
    **dict.fromkeys(("men", "women", "children"), "NNS"),
    **dict.fromkeys(("and", "or", "but"), "CC"),
    **dict.fromkeys(("bear", "square", "oval", "cub", "salt"), "NN"),
    **dict.fromkeys(("de", "la", "le", "el", "en", "un", "des", "du", "da"), "FW"),
    "there": "EX",
    "'s": "POS",
}
_ONLY_ENGLISH = frozenset({"the", "and", "with"})
_NOUN_LEMMAS = {"leaves": "leaf"}  # The dictionary gives "leave" first.
_CONTRACTIONS = {"'s": "'s", "n't": "not", "'re": "are", "'m": "am", "'ve": "have", "'ll": "will"}
_BEFORE_IS = frozenset({"he", "she", "it", "there", "that", "who", "here", "what"})


def read_words(caption: str) -> list[Word]:
    texts: list[str] = []
    for token in tokenize(caption):
        for text in _expand(token):
            if text in ("'s", "s") and texts:  # MSVD and MSR-VTT captions have no apostrophes.
                text = "is" if texts[-1] in _BEFORE_IS else "'s"
            texts.append(text)
    words = [look_up(text) for text in texts]
    return [_as_verb(word) if _is_unlisted_verb(words, index) else word for index, word in enumerate(words)]


def is_english(words: Sequence[Word]) -> bool:
    """Return whether the words are English. Up to half may be unknown, to allow for names and typos."""
    return 2 * sum(word.listed for word in words) >= len(words) > 0 or any(
        word.text in _ONLY_ENGLISH for word in words
    )


def is_content_word(text: str) -> bool:
    """Return whether the word is a noun, verb, adjective or number, and so can describe a picture."""
    return text not in BE and look_up(text).tagged("NN", "VB", "JJ", "CD")


def word_at(words: Sequence[Word], position: int) -> Word:
    return words[position] if 0 <= position < len(words) else Word("", ".")


@lru_cache(maxsize=100_000)
def look_up(text: str) -> Word:
    from lemminflect import getAllLemmas, getAllLemmasOOV
    from textblob.en import lexicon

    tag = _TAGS.get(text) or lexicon.get(text)
    if tag and tag.startswith(_FUNCTION_TAGS):
        return Word(text, tag)
    lemmas = getAllLemmas(text)
    listed = bool(lemmas)
    if not lemmas and text.isascii() and text.isalpha():  # Guess an unknown word from its ending.
        if len(text) > 5 and text.endswith(("ing", "ed")):
            lemmas = getAllLemmasOOV(text, "VERB")
        elif tag == "NNS":
            lemmas = getAllLemmasOOV(text, "NOUN")
    verb = lemmas.get("VERB", (None,))[0]
    form = _form(text, verb) if verb else None
    tag = tag or ("CD" if text.isdigit() else "VB" if verb and "NOUN" not in lemmas else "NN")
    noun = lemmas["NOUN"][0] if "NOUN" in lemmas else text if tag.startswith("NN") else None
    return Word(text, tag, _NOUN_LEMMAS.get(text, noun), verb, form, listed)


def _is_unlisted_verb(words: Sequence[Word], position: int) -> bool:
    """Return whether context shows a verb that the dictionary lacks, as in "is meowing"."""
    word, previous, following = (word_at(words, position + offset) for offset in (0, -1, 1))
    if word.verb or not word.tagged("NN", "VB") or word.text.endswith("thing"):
        return False
    if word.text.endswith("ing"):
        return previous.text in BE
    return word.text.endswith("s") and not word.listed and previous.tagged("NN") and following.tagged("DT")


def _as_verb(word: Word) -> Word:
    from lemminflect import getAllLemmasOOV

    lemma = getAllLemmasOOV(word.text, "VERB").get("VERB", (word.text,))[0]
    return Word(word.text, "VB", None, lemma, _form(word.text, lemma), word.listed)


def _form(text: str, lemma: str) -> Form:
    if text == lemma:
        return Form.BASE
    if text.endswith("ing"):
        return Form.ING
    return Form.THIRD_PERSON if text.endswith("s") else Form.PAST


def _expand(token: str) -> list[str]:
    for ending, word in _CONTRACTIONS.items():
        if token.endswith(ending):
            return [token.removesuffix(ending), word]
    return [token]
