"""The detected boxes, and the subject, verb and object that were named from them."""

import numpy as np

from pipeline.explain.drawing import (
    BLUE,
    FAINT,
    INK,
    MUTED,
    ORANGE,
    TAG_HEIGHT,
    Canvas,
    Panel,
    fitted,
    tag_width,
)
from pipeline.explain.trace import Trace

ATTENDING_SLOTS = {"subject": BLUE, "object": ORANGE}  # in the order of the rows of `region_attention`
PICTURE_SIZE = (480, 320)
SLOT_HEIGHT = 84
LINE = 3


def regions_panel(trace: Trace) -> Panel | None:
    seen = next((seen for seen in trace.inputs.values() if seen.boxes is not None), None)
    if seen is None or seen.boxes is None or "region_attention" not in trace.encoded:
        return None
    triple = trace.notes.get("triple", {})
    picture = fitted(seen.pictures[0], *PICTURE_SIZE)
    canvas = Canvas(max(picture.height, SLOT_HEIGHT * len(triple)))
    canvas.paste(picture, 0, 0)
    centres, sizes = np.split(seen.boxes * np.tile(picture.size, 2), 2, axis=1)
    boxes = np.concatenate([centres - sizes / 2, sizes], axis=1).tolist()  # left, top, width, height
    for left, top, width, height in boxes:
        canvas.outline(left, top, width, height, FAINT, 1)

    remarks = {}
    for order, (slot, weights) in enumerate(
        zip(ATTENDING_SLOTS, trace.encoded["region_attention"], strict=True)
    ):
        best = int(weights.argmax())
        is_box = best < len(boxes)  # the last weight is for none of them
        remarks[slot] = f"{weights[best]:.0%} of its attention on {'this box' if is_box else 'no box'}"
        if is_box:
            _mark(canvas, boxes[best], slot, order, picture.width)

    x = picture.width + 32
    for row, (slot, word) in enumerate(triple.items()):
        y, colour = row * SLOT_HEIGHT, ATTENDING_SLOTS.get(slot, INK)
        canvas.fill(x, y, 4, SLOT_HEIGHT - 14, colour)
        canvas.text(x + 16, y + 9, slot, 13, MUTED)
        canvas.text(x + 16, y + 34, word or "(none)", 24, colour, room=canvas.image.width - x - 16)
        canvas.text(x + 16, y + 60, remarks.get(slot, "from the subject and the motion"), 13, MUTED)
    legend = (
        f"Regions found in the centre frame: {len(boxes)}. Subject and object each mark the one read most."
    )
    return Panel("What it named before writing", legend, canvas.image)


def _mark(canvas: Canvas, box: list[float], slot: str, order: int, picture_width: int) -> None:
    """Each slot's outline lies inside the last, and its tag below, so that both show on one box."""
    left, top, width, height = box
    inset, colour = order * LINE, ATTENDING_SLOTS[slot]
    canvas.outline(left + inset, top + inset, width - 2 * inset, height - 2 * inset, colour, LINE)
    x = min(left + inset, picture_width - tag_width(slot))
    y = min(top, canvas.image.height - 2 * TAG_HEIGHT) + order * TAG_HEIGHT
    canvas.tag(x, y, slot, colour)
