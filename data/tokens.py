"""Splits captions into the tokens that a captioner reads and writes."""

import re
import unicodedata
from collections.abc import Iterable

# These scripts are written with no spaces between words. Korean has spaces, so it is not among them.
_UNSPACED = (
    "\u0e00-\u0eff"  # Thai, Lao
    "\u1000-\u109f\u1780-\u17ff"  # Myanmar, Khmer
    "\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # kana and iteration marks
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
)
_LETTERS = rf"[^ '.\-{_UNSPACED}]+"
# The scorer's tokeniser keeps "t-shirt" and "3.5" whole, so a captioner has to be able to write them.
_TOKEN = re.compile(rf"[{_UNSPACED}]|{_LETTERS}(?:(?:['-]|(?<=\d)\.(?=\d)){_LETTERS})*")
# Zero-width joiners and non-joiners are part of a word's spelling in Persian and in Indic scripts.
_STRAY_JOINER = re.compile(rf"(?<![^ '.\-{_UNSPACED}])[\u200c\u200d]+|\u200c+(?![^ '.\-])")
_DETACHED_CLITIC = re.compile(r"(?<=\w) (?=(?:'s|'re|'ll|'ve|n't)(?: |\.|$))")
_SPACE_IN_UNSPACED = re.compile(rf"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")


class _PunctuationToSpace(dict[int, str]):
    """A table for str.translate. The \\w of `re` would cut Hindi or Thai words at each vowel sign."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_kept = unicodedata.category(character)[0] in "LMN" or character in "'.-\u200c\u200d"
        self[code] = character if is_kept else " "
        return self[code]


_PUNCTUATION_TO_SPACE = _PunctuationToSpace({ord("\u2019"): "'", ord("\u00ad"): "", ord("\ufe0f"): ""})


def tokenize(caption: str) -> list[str]:
    """Return the lower-case words without their punctuation, or the characters in an unspaced script."""
    text = unicodedata.normalize("NFC", caption.lower()).translate(_PUNCTUATION_TO_SPACE)
    if not text.isascii():
        text = _STRAY_JOINER.sub(" ", text.replace("i\u0307", "i"))  # lower() gives İ a second dot.
    if "'" in text:
        text = _DETACHED_CLITIC.sub("", text)  # Flickr8k writes "a man 's hat".
    return _TOKEN.findall(text)


def detokenize(tokens: Iterable[str]) -> str:
    return _SPACE_IN_UNSPACED.sub("", " ".join(tokens))
