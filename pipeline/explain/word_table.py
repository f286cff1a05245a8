"""A panel with a row for each word: its attention over frames and clips, and its gate and mixture weights."""

import numpy as np

from pipeline.explain.drawing import (
    BACKGROUND,
    BLUE,
    FAINT,
    FOREGROUND,
    MUTED,
    ORANGE,
    WIDTH,
    Canvas,
    Panel,
    blend,
    format_time,
    resize_to_fit,
)
from pipeline.explain.trace import InputFrames, Trace

# These entries of the decoder's state hold one number from 0 to 1. Each has a column heading and a legend.
SCALARS = {
    "gate": ("gate", "The gate is the weight of the visual features."),
    "memory_share": ("memory", "Memory is the share of the word's probability from the word memory."),
    "verb_share": ("verb", "Verb is the weight of the triple's verb against the previous word."),
}

ROW_HEIGHT = 24
WORDS_WIDTH = 104
BAR_WIDTH = 112
WIDE_BAR_WIDTH = 420
MAX_CELL_WIDTH = 92
MIN_LABEL_WIDTH = 38  # Narrower cells show no number, and share thumbnails.
GUTTER = 16


def word_table_panel(trace: Trace) -> Panel | None:
    sequences = [name for name, frames in trace.inputs.items() if len(frames.pictures) > 1]
    attention = {name: weights for name in sequences if (weights := trace.sample_attention(name)) is not None}
    scalars = {key: values[:, 0] for key, values in trace.steps.items() if key.rpartition("/")[2] in SCALARS}
    if not attention and not scalars:
        return None

    bar_width = BAR_WIDTH if attention else WIDE_BAR_WIDTH
    space = WIDTH - WORDS_WIDTH - len(scalars) * (bar_width + GUTTER) - (len(attention) - 1) * GUTTER
    columns = sum(weights.shape[1] for weights in attention.values())
    cell = min(MAX_CELL_WIDTH, space / columns) if attention else 0
    top = 22 + (max(round(cell), MIN_LABEL_WIDTH) + 20 if attention else 0)
    canvas = Canvas(top + ROW_HEIGHT * len(trace.words))
    for row, word in enumerate(trace.words):
        y = top + (row + 0.5) * ROW_HEIGHT - 1
        canvas.text(WORDS_WIDTH - 12, y, word, 15, align="r", max_width=WORDS_WIDTH - 12)
    x: float = WORDS_WIDTH
    for name, weights in attention.items():
        frames = trace.inputs[name]
        is_ambiguous = sum(trace.inputs[other].noun == frames.noun for other in attention) > 1
        canvas.text(x, 8, f"{frames.noun}s ({name})" if is_ambiguous else f"{frames.noun}s", 13, MUTED)
        _draw_thumbnails(canvas, x, top, cell, frames)
        _draw_weights(canvas, x, top, cell, weights)
        x += cell * weights.shape[1] + GUTTER
    legends = ["Darker cells had more of the word's attention, in percent."] if attention else []
    for key, values in scalars.items():
        name, _, kind = key.rpartition("/")
        heading, legend = SCALARS[kind]
        heading += f" ({trace.inputs[name].noun}s)" if name else ""
        _draw_bars(canvas, x, top, bar_width, heading, values)
        x += bar_width + GUTTER
        legends.append(legend)
    return Panel("What each word drew on", " ".join(dict.fromkeys(legends)), canvas.image)


def _draw_thumbnails(canvas: Canvas, x: float, top: float, cell: float, frames: InputFrames) -> None:
    count = len(frames.pictures)
    shown = min(count, max(1, int(cell * count / MIN_LABEL_WIDTH)))
    width = cell * count / shown
    for index in range(shown):
        sample, middle = int((index + 0.5) * count / shown), x + (index + 0.5) * width - 1
        picture = resize_to_fit(frames.pictures[sample], max(width - 2, 1), top - 42)
        canvas.paste(picture, middle - picture.width / 2, top - 20 - picture.height)
        canvas.text(middle, top - 10, format_time(frames.times[sample]), 11, MUTED, "m", max_width=width)


def _draw_weights(canvas: Canvas, x: float, top: float, cell: float, weights: np.ndarray) -> None:
    darkest = max(weights.max(), min(1, 2 / weights.shape[1]))  # Uniform attention is never drawn dark.
    width, lightest = cell - 2 if cell > 8 else cell, blend(BACKGROUND, FAINT, 0.6)
    for (row, column), weight in np.ndenumerate(weights):
        left, y, strength = x + column * cell, top + row * ROW_HEIGHT, float(weight / darkest)
        canvas.fill(left, y, width, ROW_HEIGHT - 2, blend(lightest, BLUE, strength))
        if cell >= MIN_LABEL_WIDTH:
            colour = BACKGROUND if strength > 0.65 else FOREGROUND
            canvas.text(left + cell / 2 - 1, y + ROW_HEIGHT / 2 - 1, f"{100 * weight:.0f}", 12, colour, "m")


def _draw_bars(canvas: Canvas, x: float, top: float, width: int, heading: str, values: np.ndarray) -> None:
    canvas.text(x, top - 10, heading, 13, MUTED)
    for row, fraction in enumerate(values.clip(0, 1).tolist()):
        y = top + (row + 0.5) * ROW_HEIGHT - 1
        canvas.bar(x, y, width - 38, fraction, ORANGE)
        canvas.text(x + width, y, f"{fraction:.0%}", 12, align="r")
