"""Finds where sentences and words end in a language model's answer."""

import re
from collections.abc import Iterator

# A title comes before a name, so its period never ends a sentence.
TITLES = (  # noqa: SIM905
    "adm amb atty brig capt cdr cllr cmdr col cpl det dr dra fr gen gov hon insp lieut lt maj messrs mlle "
    "mme mr mrs ms mx pres prof pvt rep rev sen sgt sra srta supt"
).split()
# These may also be the last word of a sentence. Like titles, they count only with a capital first letter.
ABBREVIATIONS = (  # noqa: SIM905
    "assn assoc asst ave bros co corp dept dir esq est ft inc jr ltd mt natl sec sr st ste univ vs "
    "jan feb mar apr jun jul aug sep sept oct nov dec"
).split()
LOWER_CASE_ABBREVIATIONS = ["al", "approx", "ca", "esp", "est", "etc", "feat", "incl", "no", "oz", "vol"]
ALL_ABBREVIATIONS = {*TITLES, *ABBREVIATIONS, *LOWER_CASE_ABBREVIATIONS}
ABBREVIATION_ENDINGS = {word[start:] for word in ALL_ABBREVIATIONS for start in range(len(word))}
TITLE_CONNECTIVES = ("a", "an", "and", "at", "by", "for", "in", "of", "on", "the", "to", "vs", "with")
# An initial, letters with periods between them ("U.S", "Ph.D"), or a word with no vowel ("Blvd", "vs").
SHORT_FORM = re.compile(
    r"[^\W\d]|(?:[^\W\d]{1,2}\.)+[^\W\d]{1,2}|(?i:[bcdfghj-np-tvwxz])[bcdfghj-np-tvwxz]{1,3}"
)
# After an abbreviation, only these words show that a new sentence has begun.
COMMON_START = re.compile(r"\s+(?:An?|The[my]?|There|These|Their|This|Its?|S?[Hh]e|His|Her|In|On|We)\s")

UNSPACED_MARKS = "。！？｡।॥؟۔።։။។"  # These end a sentence whatever follows them.
FINAL_MARK = re.compile(rf"[.!?…{UNSPACED_MARKS}]+[\"'”’»」』)）*]*")
OPENING_QUOTE = re.compile(r"[(（“«「『]|(?<![^\s(])(?:\"|['‘](?!\d))")
CLOSING_QUOTE = re.compile(r"[)）”»」』]|(?<![\s(])[\"'’](?!\w)")
QUOTE = re.compile(f"({OPENING_QUOTE.pattern})|{CLOSING_QUOTE.pattern}")
LIST_NUMBER = re.compile(r"(?:^|\n|[.:] )[ *]*\d{1,2}\Z")
# In Thai, Lao, Burmese, Khmer, Japanese and Chinese no space ends a word, so any character may.
WORD_END = re.compile(
    r"[^\s,;:–—-](?=[,;:]*\s)|(?<=[^\W\d]{2})(?=[.,;:!?])"
    r"|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]"
)


def sentence_ends(text: str) -> Iterator[int]:
    """Yield the index after each whole sentence. Marks inside quotes or parentheses do not end one."""
    for mark in FINAL_MARK.finditer(text):
        if _ends_sentence(text[: mark.start()], mark[0], text[mark.end() :]):
            depth = 0
            for quote in QUOTE.finditer(text, 0, mark.end()):
                depth = depth + 1 if quote[1] else max(0, depth - 1)
            if not depth:
                yield mark.end()


def _ends_sentence(before: str, mark: str, after: str) -> bool:
    if mark[0] in UNSPACED_MARKS:
        return True
    # A sentence starts with a small letter only in text that has no capitals at all.
    if not after[:1].isspace() or (after.lstrip()[:1].islower() and not before.islower()):
        return False
    if mark != ".":
        return True
    word = re.split(r"[^\w.'’]|(?<!\w)['’]", before[-20:])[-1]
    is_capitalized = word[:1].isupper()
    if LIST_NUMBER.search(before) or (is_capitalized and word.lower() in TITLES):
        return False
    is_abbreviation = (
        word.lower() in (ABBREVIATIONS if is_capitalized else LOWER_CASE_ABBREVIATIONS)
        or SHORT_FORM.fullmatch(word)
        or (is_capitalized and re.match(r" (?:\d|$)", after))  # Examples are "No. 5" and "Fig. 2".
    )
    return not is_abbreviation or after[0] == "\n" or bool(COMMON_START.match(after))


def is_label(text: str) -> bool:
    """Return whether the text is a name, a title or a headline, and not a sentence about the picture."""
    words = [word for word in re.findall(r"[^\W_][\w'’-]*", text) if word not in TITLE_CONNECTIVES]
    has_capitals = any(word[0].isupper() for word in words)
    return has_capitals and (len(text.split()) < 3 or not any(word[0].islower() for word in words))


def may_end_abbreviation(piece: str) -> bool:
    """Return whether a token with this text can be the last one before an abbreviation's period."""
    letters = piece.strip().lower()
    if not letters.isalnum():
        return False
    if letters.isdigit() or SHORT_FORM.fullmatch(letters):
        return True
    if piece[0] == " ":
        return letters in (LOWER_CASE_ABBREVIATIONS if piece.islower() else ALL_ABBREVIATIONS)
    return letters in ABBREVIATION_ENDINGS


def shorten(text: str, limit: int) -> str:
    """Return the whole sentences in the first `limit` characters, or else the whole words.

    The text after the limit shows whether the last sentence or word before it is whole.
    """
    for ends in (sentence_ends(text), (word.end() for word in WORD_END.finditer(text))):
        if end := max((end for end in ends if end <= limit), default=0):
            return text[:end]
    return text[:limit]


def with_final_mark(sentence: str) -> str:
    """Return the sentence with a period at its end, unless it has a final mark already."""
    has_mark = any(mark.end() == len(sentence) for mark in FINAL_MARK.finditer(sentence))
    return sentence if has_mark else sentence.rstrip(",;:") + "."
