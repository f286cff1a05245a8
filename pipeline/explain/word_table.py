"""A row for each word: its weights over frames and clips, and the shares that gates and mixtures gave it."""

import numpy as np

from pipeline.explain.drawing import (
    BLUE,
    FAINT,
    INK,
    MUTED,
    ORANGE,
    PAPER,
    WIDTH,
    Canvas,
    Panel,
    blend,
    fitted,
    seconds,
)
from pipeline.explain.trace import Seen, Trace

# Entries of a state that hold one number from 0 to 1: the column's heading, and what the number means.
SHARES = {
    "gate": ("gate", "The gate is how much of the picture is let through."),
    "memory_share": ("memory", "Memory is the part of the word's probability that the word memory gave."),
    "verb_share": ("verb", "Verb is the weight of the triple's verb against the word before."),
}

ROW = 24
WORDS_WIDTH = 104
SHARE_WIDTH = 112
LONE_SHARE_WIDTH = 420
WIDEST_CELL = 92
NARROWEST_LABEL = 38  # narrower cells have no figure, and share a thumbnail with their neighbours
GUTTER = 16


def word_table_panel(trace: Trace) -> Panel | None:
    choices = [name for name, seen in trace.inputs.items() if len(seen.pictures) > 1]
    attention = {name: found for name in choices if (found := trace.sample_attention(name)) is not None}
    shares = {key: values[:, 0] for key, values in trace.steps.items() if key.rpartition("/")[2] in SHARES}
    if not attention and not shares:
        return None

    share_width = SHARE_WIDTH if attention else LONE_SHARE_WIDTH
    room = WIDTH - WORDS_WIDTH - len(shares) * (share_width + GUTTER) - (len(attention) - 1) * GUTTER
    cell = (
        min(WIDEST_CELL, room / sum(weights.shape[1] for weights in attention.values())) if attention else 0
    )
    top = 22 + (max(round(cell), NARROWEST_LABEL) + 20 if attention else 0)
    canvas = Canvas(top + ROW * len(trace.words))
    for row, word in enumerate(trace.words):
        canvas.text(WORDS_WIDTH - 12, top + (row + 0.5) * ROW - 1, word, 15, align="r", room=WORDS_WIDTH - 12)
    x: float = WORDS_WIDTH
    for name, weights in attention.items():
        seen = trace.inputs[name]
        has_twin = sum(trace.inputs[other].noun == seen.noun for other in attention) > 1
        canvas.text(x, 8, f"{seen.noun}s ({name})" if has_twin else f"{seen.noun}s", 13, MUTED)
        _thumbnails(canvas, x, top, cell, seen)
        _weights(canvas, x, top, cell, weights)
        x += cell * weights.shape[1] + GUTTER
    meanings = {"Darker cells had more of the word's attention, in per cent.": None} if attention else {}
    for key, values in shares.items():
        name, _, kind = key.rpartition("/")
        heading, meaning = SHARES[kind]
        _shares(
            canvas,
            x,
            top,
            share_width,
            f"{heading} ({trace.inputs[name].noun}s)" if name else heading,
            values,
        )
        x += share_width + GUTTER
        meanings[meaning] = None
    return Panel("What each word drew on", " ".join(meanings), canvas.image)


def _thumbnails(canvas: Canvas, x: float, top: float, cell: float, seen: Seen) -> None:
    count = len(seen.pictures)
    shown = min(count, max(1, int(cell * count / NARROWEST_LABEL)))
    width = cell * count / shown
    for place in range(shown):
        sample, middle = int((place + 0.5) * count / shown), x + (place + 0.5) * width - 1
        picture = fitted(seen.pictures[sample], max(width - 2, 1), top - 42)
        canvas.paste(picture, middle - picture.width / 2, top - 20 - picture.height)
        canvas.text(middle, top - 10, seconds(seen.times[sample]), 11, MUTED, "m", room=width)


def _weights(canvas: Canvas, x: float, top: float, cell: float, weights: np.ndarray) -> None:
    darkest = max(weights.max(), min(1, 2 / weights.shape[1]))  # so that even attention is never dark
    for (row, column), weight in np.ndenumerate(weights):
        left, y, strength = x + column * cell, top + row * ROW, float(weight / darkest)
        canvas.fill(left, y, cell - 2 * (cell > 8), ROW - 2, blend(blend(PAPER, FAINT, 0.6), BLUE, strength))
        if cell >= NARROWEST_LABEL:
            colour = PAPER if strength > 0.65 else INK
            canvas.text(left + cell / 2 - 1, y + ROW / 2 - 1, f"{100 * weight:.0f}", 12, colour, "m")


def _shares(canvas: Canvas, x: float, top: float, width: int, heading: str, values: np.ndarray) -> None:
    canvas.text(x, top - 10, heading, 13, MUTED)
    for row, share in enumerate(values.clip(0, 1).tolist()):
        y = top + (row + 0.5) * ROW - 1
        canvas.bar(x, y, width - 38, share, ORANGE)
        canvas.text(x + width, y, f"{share:.0%}", 12, align="r")
