"""Every frame that was glanced at, with the picked ones standing out."""

import math

from PIL import Image

from pipeline.explain.drawing import BLUE, GAP, MUTED, PAPER, WIDTH, Canvas, Panel, fitted, seconds
from pipeline.explain.trace import Trace

LABEL_HEIGHT = 28
FADED = 0.55


def picks_panel(trace: Trace) -> Panel | None:
    if "picks" not in trace.encoded:
        return None
    *_, seen = (
        trace.inputs.values()
    )  # the inputs that decide the picks come before the one that is picked from
    picks = trace.encoded["picks"][: len(seen.pictures)]
    columns = 6 if len(picks) <= 18 else 10
    width = (WIDTH + GAP) // columns - GAP
    pictures = [fitted(picture, width, width) for picture in seen.pictures]
    height = pictures[0].height
    canvas = Canvas(math.ceil(len(picks) / columns) * (height + LABEL_HEIGHT) - GAP)
    for index, (picture, time, picked) in enumerate(zip(pictures, seen.times, picks, strict=True)):
        row, column = divmod(index, columns)
        x, y = column * (width + GAP), row * (height + LABEL_HEIGHT)
        if picked:
            canvas.paste(picture, x, y)
            canvas.outline(x, y, picture.width, height, BLUE, 3)
            canvas.fill(x, y + height, picture.width, 19, BLUE)
        else:
            grey = picture.convert("L").convert("RGB")
            canvas.paste(Image.blend(grey, Image.new("RGB", grey.size, PAPER), FADED), x, y)
        canvas.text(x + picture.width / 2, y + height + 9, seconds(time), 12, PAPER if picked else MUTED, "m")
    title = f"It picked {picks.sum()} of {len(picks)} frames"
    return Panel(
        title, "The backbone ran on the frames in colour. The grey ones had only a glance.", canvas.image
    )
