"""Splits an English caption into the phrases that can be true or false by themselves."""

import re

DETERMINERS = "a an the some another several many two three four five his her its their this these"
LINKS = (
    "about above across after against along among and are around as at be before behind being below beneath "
    "beside between but by down during for from has have he in inside into is it near next of off on onto or "
    "out outside over past she that there they through to toward towards under up was were where which while "
    "who with"
)
DETERMINER_WORDS, LINK_WORDS = frozenset(DETERMINERS.split()), frozenset(LINKS.split())
# A sentence is still whole if it ends before one of these.
DETAIL = re.compile(
    r",? (?:about|at|behind|in|into|near|on|showing|while|with) |, (?:likely|possibly|\w{2,}ing) "
)
MIN_WORDS = 4
WORD_OR_MARK = re.compile(r"[^\W_]+(?:['’.-][^\W_]+)*|[,;:.!?]")


def phrases_of(caption: str) -> list[str]:
    """Return the runs of words between prepositions, conjunctions and marks. A determiner starts a run."""
    runs: list[list[str]] = [[]]
    for word in WORD_OR_MARK.findall(caption.lower()):
        if word in LINK_WORDS or not word[0].isalnum():
            runs.append([])
        elif word in DETERMINER_WORDS:
            runs.append([word])
        else:
            runs[-1].append(word)
    return list(dict.fromkeys(" ".join(run) for run in runs if set(run) - DETERMINER_WORDS))


def content_words(caption: str) -> list[str]:
    words = (word for phrase in phrases_of(caption) for word in phrase.split())
    return [word for word in words if word not in DETERMINER_WORDS]


def plainer_forms(sentence: str) -> list[str]:
    """Return the sentence's beginnings that are captions too, each without one more of its last details."""
    forms = []
    for detail in DETAIL.finditer(sentence):
        beginning = sentence[: detail.start()]
        words = beginning.lower().split()
        is_open = words[-1:] and words[-1] in LINK_WORDS | DETERMINER_WORDS
        if len(words) >= MIN_WORDS and not is_open and not beginning.count('"') % 2:
            forms.append(f"{beginning}.")
    return forms
