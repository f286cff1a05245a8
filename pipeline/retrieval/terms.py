"""Splits texts and queries into the terms that a search compares."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import Stemmer

from pipeline.grounding.phrases import DETERMINER_WORDS, LINK_WORDS
from pipeline.speech.utterances import UNSPACED

# Each of these characters is a term. Korean has spaces, but joins its particles to the word before.
_SINGLE = f"{UNSPACED}\uac00-\ud7a3"
_MARKS = (
    "\u0300-\u036f\u0900-\u0963\u0970-\u0dff"  # Accents, and the scripts of India with their vowel signs.
)
_TERM = re.compile(rf"(?=[\w\u0e00-\u109f\u1780-\u17ff])[{_SINGLE}]|\d+|(?:[^\W\d_{_SINGLE}]|[{_MARKS}])+")
_ACCENTS = re.compile("[\u0300-\u036f]")
_QUOTES = '"\u201c\u201d\u201e\u00ab\u00bb\u300c\u300d'
_PHRASE = re.compile(f"[{_QUOTES}]([^{_QUOTES}]*)[{_QUOTES}]")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
STOP_WORDS = DETERMINER_WORDS | LINK_WORDS | {"i", "you", "we", "s", "t", "how", "what", "so", "not", "do"}


class Term(NamedTuple):
    word: str  # It is in lower case, and has no accents.
    stem: str
    start: int  # These are offsets into the text.
    end: int


@lru_cache(maxsize=100_000)
def _folded_and_stemmed(word: str) -> tuple[str, str]:
    folded = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", word))).casefold()
    folded = "".join(folded.split()).replace('"', "") or word  # A few ligatures unfold into several words.
    return folded, Stemmer.Stemmer("english").stemWord(folded)  # One stemmer may not serve two threads.


def terms_of(text: str) -> list[Term]:
    return [Term(*_folded_and_stemmed(match[0]), *match.span()) for match in _TERM.finditer(text)]


def stems_of(text: str) -> list[str]:
    return [_folded_and_stemmed(word)[1] for word in _TERM.findall(text)]


def spellings(text: str) -> list[str]:
    """Return a name or a line of text as it is and, if it has words like BeachDay, with those parted."""
    return list(dict.fromkeys([text, _CAMEL_CASE.sub(" ", text)]))


@dataclass(frozen=True)
class Query:
    """What a user typed. Nothing in it is syntax, except that a pair of quotes asks for a phrase."""

    terms: list[Term]
    phrases: list[list[Term]]
    unquoted: str

    @classmethod
    def parse(cls, text: str) -> "Query":
        phrases = [terms for phrase in _PHRASE.findall(text) if (terms := terms_of(phrase))]
        return cls(terms_of(text), phrases, _PHRASE.sub(r"\1", text))
