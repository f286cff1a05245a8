"""A heat map for each word, from attention over a grid of cells."""

import math

import numpy as np
from PIL import Image

from pipeline.explain.drawing import FOREGROUND, GAP, WIDTH, Canvas, Panel, format_time, resize_to_fit
from pipeline.explain.trace import InputFrames, Trace

COLUMNS = 6
LABEL_HEIGHT = 32
DIMMED = 0.3  # Parts with no attention are dimmed to this brightness.
GLOW = np.array([255, 244, 214])
GLOW_OPACITY = 0.4  # Attended parts also glow, since dimming alone would not show on a dark picture.


def overlay_heat(picture: Image.Image, weights: np.ndarray) -> Image.Image:
    """Overlay (row, column) weights, scaled only by their maximum so that uniform ones look uniform."""
    cells = Image.fromarray((weights / weights.max()).astype(np.float32))
    heat = np.asarray(cells.resize(picture.size, Image.Resampling.BICUBIC)).clip(0, 1)[..., None]
    pixels = np.asarray(picture) * (DIMMED + (1 - DIMMED) * heat)
    glow = GLOW_OPACITY * heat**2
    return Image.fromarray((pixels * (1 - glow) + GLOW * glow).round().astype(np.uint8))


def heat_map_panel(trace: Trace) -> Panel | None:
    for name, frames in trace.inputs.items():
        if frames.grid is None:
            continue
        sample_attention = trace.sample_attention(name)
        if "attention" in trace.steps:
            samples, weights = np.zeros(len(trace.words), int), trace.steps["attention"]
            legend = "Brighter parts had more attention."
        elif (cells := trace.steps.get(f"{name}_cell_attention")) is not None:  # (word, sample, cell)
            samples = cells.sum(2).argmax(1)
            weights = cells[np.arange(len(cells)), samples]
            legend = f"The {frames.noun} that had the most attention. Brighter parts had more of it."
        elif sample_attention is not None and f"{name}/region_attention" in trace.encoded:
            samples = sample_attention.argmax(1)
            weights = trace.encoded[f"{name}/region_attention"][samples]
            legend = (
                f"The {frames.noun} that had the most attention. Brighter regions weigh more, for all words."
            )
        else:
            continue
        return Panel("Where it looked for each word", legend, _tiles(trace.words, frames, samples, weights))
    return None


def _tiles(words: list[str], frames: InputFrames, samples: np.ndarray, weights: np.ndarray) -> Image.Image:
    """Draw a tile for each word, from its sample's index (word,) and its cells' weights (word, cell)."""
    assert frames.grid
    width = (WIDTH + GAP) // COLUMNS - GAP
    pictures = [resize_to_fit(frames.pictures[sample], width, width) for sample in samples]
    height = pictures[0].height
    canvas = Canvas(math.ceil(len(words) / COLUMNS) * (height + LABEL_HEIGHT) - GAP)
    for index, (word, picture) in enumerate(zip(words, pictures, strict=True)):
        row, column = divmod(index, COLUMNS)
        x, y = column * (width + GAP), row * (height + LABEL_HEIGHT)
        canvas.paste(overlay_heat(picture, weights[index].reshape(frames.grid)), x, y)
        canvas.text(x + picture.width / 2, y + height + 13, word, 16, align="m", max_width=width)
        if len(frames.times) > 1:
            canvas.tag(x, y, format_time(frames.times[samples[index]]), FOREGROUND)
    return canvas.image
