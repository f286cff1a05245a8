"""Training curves, as SVG coordinates for the report."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.report.inputs import StageOutput
from pipeline.trained.metadata import HISTORY_FILE

WIDTH, HEIGHT = 200, 72  # This is the size of the plot area.
MAX_POINTS = 200
TUNED_BY = {"options": "validation CIDEr", "log_likelihoods": "validation log-likelihood"}


@dataclass(frozen=True)
class ChartAxis:
    ticks: tuple[float, ...]
    length: float

    def position(self, value: float) -> float:
        return round(self.length * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 1)


def axis_over(values: Sequence[float], length: float, steps: int = 3, min_step: float = 0) -> ChartAxis:
    """Make an axis that covers all the values, with round ticks and about `steps` intervals."""
    low, high = min(values), max(values)
    if math.isclose(low, high, abs_tol=1e-9):
        margin = min_step or max(abs(low) / 10, 0.1)
        low, high = low - margin, high + margin
    rough = max((high - low) / steps, min_step)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    multiples = range(math.floor(low / step), math.ceil(high / step) + 1)
    return ChartAxis(tuple(round(multiple * step, 12) for multiple in multiples), length)


@dataclass(frozen=True)
class Curve:
    title: str
    x_label: str
    x: ChartAxis
    y: ChartAxis
    points: list[tuple[float, float]]
    kept: tuple[float, float]  # This is the point whose weights were kept.


@dataclass(frozen=True)
class PhaseCurves:
    """The curves of one phase of a captioner's training."""

    phase: str
    summary: str
    curves: list[Curve]


def draw_curve(title: str, x_label: str, values: Mapping[float, float], kept: float) -> Curve:
    is_integer = all(isinstance(key, int) for key in values)
    x = axis_over(list(values), WIDTH, steps=5, min_step=1 if is_integer else 0)
    y = axis_over(list(values.values()), HEIGHT)
    positions = sorted(values)
    shown = sorted({*positions[:: math.ceil(len(positions) / MAX_POINTS)], kept, positions[-1]})
    points = {
        position: (x.position(position), round(HEIGHT - y.position(values[position]), 1))
        for position in shown
    }
    return Curve(title, x_label, x, y, list(points.values()), points[kept])


def training_curves(phases: Mapping[str, StageOutput]) -> list[PhaseCurves]:
    charts = []
    for name, phase in phases.items():
        details, history = phase.record.details, phase.folder / HISTORY_FILE
        if history.exists():
            epochs = [json.loads(line) for line in history.read_text(encoding="utf-8").splitlines()]
            curves = [
                draw_curve(title, "epoch", {entry["epoch"]: entry[key] for entry in epochs}, details["epoch"])
                for key, title in (("val_cider", "validation CIDEr"), ("loss", "training loss"))
                if epochs[0][key] is not None
            ]
            charts.append(PhaseCurves(name, phase.record.summary, curves))
        for key in TUNED_BY.keys() & details.keys():
            tried = {float(option): score for option, score in details[key].items()}
            curve = draw_curve(TUNED_BY[key], name, tried, details["chosen"])
            charts.append(PhaseCurves(name, phase.record.summary, [curve]))
    return charts
