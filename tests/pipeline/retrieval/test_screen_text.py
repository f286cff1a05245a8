import numpy as np
import pytest
from PIL import Image, ImageDraw

from benchmarks.footage import pan
from pipeline.retrieval.screen_text import FULL_SIDE, QUICK_SIDE, TextReader

pytestmark = pytest.mark.slow


@pytest.fixture
def reader(monkeypatch):
    reader, sides, lines = TextReader(), [], TextReader._lines
    monkeypatch.setattr(
        TextReader, "_lines", lambda *arguments: sides.append(arguments[2]) or lines(*arguments)
    )
    return reader, sides


def slide(*lines):
    picture = Image.new("RGB", (1280, 720), "navy")
    for number, (text, size) in enumerate(lines):
        ImageDraw.Draw(picture).text((80, 100 + 120 * number), text, font_size=size)
    return np.asarray(picture)


def test_a_line_is_kept_once_and_a_frame_that_repeats_is_not_read(reader):
    reader, sides = reader
    frames = [
        slide(("Maria", 60)),
        *[slide(("Maria Okonkwo", 60))] * 3,
        slide(("Maria Okonkwo", 60), ("Mayor", 50)),
    ]
    assert reader.read(np.stack(frames)) == ["Maria Okonkwo", "Mayor"] and sides == [QUICK_SIDE] * 3


def test_only_small_text_costs_a_search_at_the_full_size(reader):
    reader, sides = reader
    assert reader.read(np.stack(list(pan(0, 2, (720, 1280))))) == [] and FULL_SIDE not in sides
    assert "quarterly figures" in reader.read(slide(("Results", 18), ("quarterly figures", 12))[None])
    assert sides.count(FULL_SIDE) == 1
