"""A picture of what a model looked at while it wrote a caption."""

from PIL import Image

from pipeline.captioning.model import TrainedModel
from pipeline.decoding.views import Source
from pipeline.explain.drawing import page
from pipeline.explain.heat_maps import heat_map_panel
from pipeline.explain.picks import picks_panel
from pipeline.explain.regions import regions_panel
from pipeline.explain.trace import Trace, trace_caption
from pipeline.explain.word_table import word_table_panel

# Each of these returns None unless the trace has the values that it shows.
PANELS = (heat_map_panel, regions_panel, picks_panel, word_table_panel)


def draw_trace(trace: Trace) -> Image.Image:
    panels = [panel for draw in PANELS if (panel := draw(trace))]
    return page(trace.caption, trace.origin, trace.warning, panels)


def explain(model: TrainedModel, source: Source, category: str | None = None) -> Image.Image:
    """Caption the source and draw what the model attended to, as an RGB image 900 pixels wide."""
    return draw_trace(trace_caption(model, source, category))
