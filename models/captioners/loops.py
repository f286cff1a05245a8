"""Loops in a caption: a word that follows itself, or a phrase that comes three times in a row."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

LONGEST_PHRASE = 40  # Phrases of up to this many words are checked.


def may_repeat(word: str) -> bool:
    """Return whether a word may follow itself, as numbers and the characters of unspaced scripts do."""
    return word.isdigit() or (len(word) == 1 and word >= "\u0e00")


def has_loop(words: Sequence[str]) -> bool:
    return any(word == after and not may_repeat(word) for word, after in pairwise(words)) or any(
        words[start : start + 2 * length] == words[start + length : start + 3 * length]
        for length in range(2, LONGEST_PHRASE + 1)
        for start in range(len(words) - 3 * length + 1)
    )


def block_loops(scores: Tensor, sentences: Tensor, repeatable: Tensor | None) -> Tensor:
    """Set the score of each word that would complete a loop to -inf, in place.

    `repeatable` marks the words that may follow themselves. If it is None, no word is blocked.
    """
    if repeatable is None or not sentences.shape[1]:
        return scores
    history = sentences.flip(1)  # (row, step), the newest word first
    longest = max(1, min(LONGEST_PHRASE, (history.shape[1] + 1) // 3))
    loops = ~repeatable[history[:, :1]]  # (row, length of the phrase)
    if longest > 1:
        lengths = torch.arange(2, longest + 1, device=history.device)[:, None]
        steps = torch.arange(2 * longest - 1, device=history.device)
        is_equal = history[:, None, steps] == history[:, steps + lengths]
        loops = torch.cat([loops, (is_equal | (steps >= 2 * lengths - 1)).all(2)], 1)
    return scores.scatter_add_(1, history[:, :longest], torch.where(loops, -torch.inf, 0.0))
