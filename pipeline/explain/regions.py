"""A panel of the detected boxes, and the subject, verb and object predicted from them."""

import numpy as np

from pipeline.explain.drawing import (
    BLUE,
    FAINT,
    FOREGROUND,
    MUTED,
    ORANGE,
    TAG_HEIGHT,
    Canvas,
    Panel,
    resize_to_fit,
    tag_width,
)
from pipeline.explain.trace import Trace

ATTENDING_SLOTS = {"subject": BLUE, "object": ORANGE}  # `region_attention` has rows in this order.
PICTURE_SIZE = (480, 320)
SLOT_HEIGHT = 84
LINE_WIDTH = 3
MARK_RATIO = 1.1  # A box is marked only if its weight is at least this many times the mean.


def regions_panel(trace: Trace) -> Panel | None:
    frames = next((frames for frames in trace.inputs.values() if frames.boxes is not None), None)
    if frames is None or frames.boxes is None or "region_attention" not in trace.encoded:
        return None
    triple = trace.notes.get("triple", {})
    picture = resize_to_fit(frames.pictures[0], *PICTURE_SIZE)
    canvas = Canvas(max(picture.height, SLOT_HEIGHT * len(triple)))
    canvas.paste(picture, 0, 0)
    centres, sizes = np.split(frames.boxes * np.tile(picture.size, 2), 2, axis=1)
    boxes = np.concatenate([centres - sizes / 2, sizes], axis=1).tolist()  # left, top, width, height
    for left, top, width, height in boxes:
        canvas.outline(left, top, width, height, FAINT, 1)

    notes, marked = {}, {}
    for slot, weights in zip(ATTENDING_SLOTS, trace.encoded["region_attention"], strict=True):
        best = int(weights.argmax())
        if best >= len(boxes):  # The last weight is for attending to no box.
            notes[slot] = f"{weights[best]:.0%} of its attention on no box"
        elif len(boxes) > 1 and weights[best] < MARK_RATIO * weights[: len(boxes)].mean():
            notes[slot] = "its attention is even over the boxes"
        else:
            notes[slot], marked[slot] = f"{weights[best]:.0%} of its attention on this box", boxes[best]
    _mark(canvas, marked, picture.size)

    x = picture.width + 32
    for row, (slot, word) in enumerate(triple.items()):
        y, colour = row * SLOT_HEIGHT, ATTENDING_SLOTS.get(slot, FOREGROUND)
        canvas.fill(x, y, 4, SLOT_HEIGHT - 14, colour)
        canvas.text(x + 16, y + 9, slot, 13, MUTED)
        canvas.text(x + 16, y + 34, word or "(none)", 24, colour, max_width=canvas.image.width - x - 16)
        canvas.text(x + 16, y + 60, notes.get(slot, "from the subject and the motion"), 13, MUTED)
    legend = f"Regions found in the centre frame: {len(boxes)}. The subject's and the object's are marked."
    return Panel("What it named before writing", legend, canvas.image)


def _mark(canvas: Canvas, boxes: dict[str, list[float]], size: tuple[int, int]) -> None:
    """Outline and tag the boxes. The second is inset and tagged at the bottom, so both show on one box."""
    for order, (slot, (left, top, width, height)) in enumerate(boxes.items()):
        inset, colour = order * LINE_WIDTH, ATTENDING_SLOTS[slot]
        canvas.outline(left + inset, top + inset, width - 2 * inset, height - 2 * inset, colour, LINE_WIDTH)
    for order, (slot, (left, top, _, height)) in enumerate(boxes.items()):
        x = min(left, size[0] - tag_width(slot))
        y = min(top + order * max(height - TAG_HEIGHT, TAG_HEIGHT), size[1] - TAG_HEIGHT)
        canvas.tag(x, y, slot, ATTENDING_SLOTS[slot])
