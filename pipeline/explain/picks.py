"""A panel of every frame that PickNet glanced at, with the picked ones highlighted."""

import math

from PIL import Image

from pipeline.explain.drawing import (
    BACKGROUND,
    BLUE,
    GAP,
    MUTED,
    WIDTH,
    Canvas,
    Panel,
    format_time,
    resize_to_fit,
)
from pipeline.explain.trace import Trace

LABEL_HEIGHT = 28
FADED = 0.55


def picks_panel(trace: Trace) -> Panel | None:
    if "picks" not in trace.encoded:
        return None
    *_, frames = trace.inputs.values()  # Frames are picked from the last input, using the earlier inputs.
    picks = trace.encoded["picks"][: len(frames.pictures)]
    columns = 6 if len(picks) <= 18 else 10
    width = (WIDTH + GAP) // columns - GAP
    pictures = [resize_to_fit(picture, width, width) for picture in frames.pictures]
    height = pictures[0].height
    canvas = Canvas(math.ceil(len(picks) / columns) * (height + LABEL_HEIGHT) - GAP)
    for index, (picture, time, picked) in enumerate(zip(pictures, frames.times, picks, strict=True)):
        row, column = divmod(index, columns)
        x, y = column * (width + GAP), row * (height + LABEL_HEIGHT)
        if picked:
            canvas.paste(picture, x, y)
            canvas.outline(x, y, picture.width, height, BLUE, 3)
            canvas.fill(x, y + height, picture.width, 19, BLUE)
        else:
            grey = picture.convert("L").convert("RGB")
            canvas.paste(Image.blend(grey, Image.new("RGB", grey.size, BACKGROUND), FADED), x, y)
        colour = BACKGROUND if picked else MUTED
        canvas.text(x + picture.width / 2, y + height + 9, format_time(time), 12, colour, "m")
    title = f"It picked {picks.sum()} of {len(picks)} frames"
    legend = "The backbone ran on the frames in colour. The grey ones had only a glance."
    return Panel(title, legend, canvas.image)
