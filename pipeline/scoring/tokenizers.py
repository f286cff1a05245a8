"""Tokenises captions for the metrics: lower-case tokens without punctuation, joined by spaces."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import closing

from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

from data.tokens import tokenize
from pipeline.scoring.java import JavaProcess, jar_path

_BEYOND_LATIN = re.compile(r"[^\W\d\x00-\u036f\u1e00-\u1eff]")


def tokenize_captions(captions: Sequence[str], java: str | None) -> list[str]:
    """Tokenise with Stanford's PTB tokeniser where there is Java, and otherwise with `data.tokens`."""
    lines = [_one_line(caption) for caption in captions]
    latin_lines = [line for line in lines if _suits_ptb(line)]
    by_ptb = iter(_ptb_tokens(latin_lines, java) if java and latin_lines else [])
    return [next(by_ptb) if java and _suits_ptb(line) else " ".join(tokenize(line)) for line in lines]


def tokenizer_name(captions: Sequence[str], java: str | None) -> str:
    """Return the tokeniser that these captions get: "ptb", "python" or "ptb+python"."""
    return "+".join(sorted({"ptb" if java and _suits_ptb(caption) else "python" for caption in captions}))


def _suits_ptb(caption: str) -> bool:
    # The PTB rules are for English. They leave a Chinese sentence as one word, and drop some letters.
    return _BEYOND_LATIN.search(caption) is None


def _ptb_tokens(lines: list[str], java: str) -> list[str]:
    jar = jar_path("tokenizer/stanford-corenlp-3.4.1.jar")
    arguments = ["-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    with closing(JavaProcess("The PTB tokeniser", java, arguments)) as process:
        answers = process.finish(lines)
        if len(answers) != len(lines):
            process.fail(f"gave {len(answers)} lines for {len(lines)} captions")
    return [
        " ".join(token for token in line.rstrip().split(" ") if token not in PUNCTUATIONS) for line in answers
    ]


def _one_line(caption: str) -> str:
    # Line breaks end a record for both Java programs, and bars end a field for METEOR.
    return " ".join(unicodedata.normalize("NFC", caption).replace("|", " ").split())
