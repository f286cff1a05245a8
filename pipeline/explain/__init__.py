"""A picture of what a model looked at while it wrote a caption."""

from PIL import Image

from pipeline.captioning import TrainedModel
from pipeline.decoding.views import Source
from pipeline.explain.drawing import page
from pipeline.explain.heat_maps import heat_map_panel
from pipeline.explain.picks import picks_panel
from pipeline.explain.regions import regions_panel
from pipeline.explain.trace import Trace, trace_caption
from pipeline.explain.word_table import word_table_panel

# Each draws if the trace holds what it shows, whichever captioner left it there.
PANELS = (heat_map_panel, regions_panel, picks_panel, word_table_panel)


def draw_trace(trace: Trace) -> Image.Image:
    panels = [panel for draw in PANELS if (panel := draw(trace))]
    return page(trace.caption, trace.origin, trace.warning, panels)


def explain(model: TrainedModel, source: Source, category: str | None = None) -> Image.Image:
    """Caption the source and draw why: an RGB picture, 900 pixels wide."""
    return draw_trace(trace_caption(model, source, category))
