"""The Report stage: gather each section's data and render the template."""

import logging
from collections import Counter
from importlib.metadata import version
from itertools import combinations
from pathlib import Path
from typing import Any

import jinja2

from data.corpus import SPLITS
from models.captioners.spec import ZERO_SHOT
from pipeline.evaluation.results import (
    MAIN_COLUMNS,
    PAGE_FILE,
    PER_ITEM_FILE,
    RESULTS_FILE,
    STATISTICS_FILE,
    VALIDATION,
    bad_results,
)
from pipeline.evaluation.score_table import TABLE_FILES, ScoreTable, build_table, write_table
from pipeline.grounding.score import GROUNDING, SELF_RETRIEVAL
from pipeline.report import curves, provenance
from pipeline.report.analysis import analyse
from pipeline.report.diversity import measure_diversity
from pipeline.report.examples import choose_examples, least_grounded
from pipeline.report.inputs import ReportInputs
from pipeline.report.pictures import explain_items, read_frames
from pipeline.report.warnings import cautions_with_steps, collapse_warnings, score_warnings
from pipeline.scoring import significance
from pipeline.scoring.statistics import read_statistics
from pipeline.storage.files import read_json, write_text
from pipeline.storage.outputs import Outcome

# With the limits in pictures.py, these keep the page under 20 MB whatever the data set holds.
MAX_CHARACTERS = 400
MAX_REFERENCES = 20
MAX_LEFT_OUT = 200
GROUNDED_CAPTIONERS = 3  # The least supported captions are shown for this many of the best captioners.

TESTED_METRICS = ("CIDEr", "BLEU-4", "METEOR", "ROUGE-L", GROUNDING, SELF_RETRIEVAL)
REFERENCES = "references"

log = logging.getLogger("reelcap")


def write_report(inputs: ReportInputs, folder: Path) -> Outcome:
    statistics = read_statistics(inputs.scores / STATISTICS_FILE)
    results = read_json(inputs.scores / RESULTS_FILE) or {}
    table = build_table(results, statistics)
    for name in TABLE_FILES:
        write_table(table, folder / name)

    per_item = read_json(inputs.scores / PER_ITEM_FILE) or {}
    zero_shot = {f"{name}/{ZERO_SHOT}": name for name in inputs.models}
    names = [row.name for row in table.rows if row.kind != "variant" or row.name in zero_shot]
    captions = {name: list(per_item["captions"][name].values()) for name in names}
    captions[REFERENCES] = [item.captions[0] for item in inputs.corpus.split("test") if item.captions]
    training = (caption for item in inputs.corpus.split("train") for caption in item.captions)
    diversity = measure_diversity(captions, training)
    collapsed = collapse_warnings(table, diversity)
    for warning in collapsed:
        log.warning("%s", warning)

    tests = significance.compare_pairs(statistics, list(combinations(names, 2)))
    model_captions = {
        row.name: per_item["captions"][row.name] for row in table.of_kind("captioner", "variant")
    }
    template = _templates().get_template("page.html")
    page = template.render(
        table=table,
        names=names,
        fine_tuned={zero_shot[name]: name for name in names if name in zero_shot},
        warnings=[*cautions_with_steps(table), *collapsed, *bad_results(results), *score_warnings(table)],
        tests={metric: tests[metric] for metric in TESTED_METRICS if metric in tests},
        diversity=diversity,
        **analyse(inputs, model_captions),
        **_overview(inputs, table),
        **_examples(inputs, table, per_item),
        **_provenance(inputs),
    )
    write_text(folder / PAGE_FILE, page)
    return Outcome(f"{PAGE_FILE}, {(folder / PAGE_FILE).stat().st_size / 1e6:.1f} MB")


def _overview(inputs: ReportInputs, table: ScoreTable) -> dict[str, Any]:
    corpus, sizes = inputs.corpus, Counter(item.split for item in inputs.corpus.items)
    plotted = [
        value for row in table.rows for value in (row.values["CIDEr"], *row.intervals.get("CIDEr", ()))
    ]
    return {
        "format": corpus.format,
        "splits": {split: sizes[split] for split in SPLITS},
        "caption_count": sum(len(item.captions) for item in corpus.items),
        "cider_axis": curves.axis_over([0, *plotted, 1], length=100, steps=6),
    }


def _examples(inputs: ReportInputs, table: ScoreTable, per_item: dict[str, Any]) -> dict[str, Any]:
    corpus, settings = inputs.corpus, inputs.settings
    groups = choose_examples([per_item["scores"][row.name] for row in table.of_kind("captioner")])
    by_id = {item.id: item for item in corpus.split("test")}
    items = [by_id[item_id] for ids in groups.values() for item_id in ids]
    doubtful = {
        row.name: least_grounded(per_item["scores"][row.name])
        for row in table.of_kind("captioner")[:GROUNDED_CAPTIONERS]
    }
    shown = [*items, *(by_id[item_id] for ids in doubtful.values() for item_id in ids)]
    frames = read_frames(corpus, list(dict.fromkeys(shown)), settings)
    visible = [item for item in items if not isinstance(frames[item.id], str)]
    cards = {name: model.card for name, model in inputs.models.items()}
    return {
        "examples": {title: [by_id[item_id] for item_id in ids] for title, ids in groups.items()},
        "least_grounded": {name: ids for name, ids in doubtful.items() if ids},
        "per_item": per_item,
        "frames": frames,
        "explanations": explain_items(cards, corpus, visible, settings),
        "imported": [name for name, card in cards.items() if card.imported],
    }


def _provenance(inputs: ReportInputs) -> dict[str, Any]:
    models = inputs.models
    left_out = provenance.items_left_out(inputs)
    return {
        "training": {name: curves.training_curves(model.phases) for name, model in models.items()},
        "left_out": left_out,
        "left_out_by_split": provenance.count_by_split(left_out),
        "times": provenance.stage_times(inputs.outputs, models),
        "features": provenance.summarise_stores(models),
        "settings": {name: model.card.spec.as_dict() for name, model in models.items()}
        | {name: output.spec.values_for() for name, output in inputs.clip_captioners.items()},
    }


def truncate(text: str) -> str:
    return text if len(text) <= MAX_CHARACTERS else text[:MAX_CHARACTERS] + "…"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "short": truncate,
        "duration": duration,
        "score": "{:.1f}".format,
        "signed": lambda value: f"{value:+.1f}".replace("-", "−"),
        "commas": "{:,}".format,
        "percent": "{:.0%}".format,
        "number": "{:g}".format,
        "p_value": significance.format_p,
    }
    environment.globals |= {
        "version": version("reelcap"),
        "VALIDATION": VALIDATION,
        "MAIN_COLUMNS": MAIN_COLUMNS,
        "REFERENCES": REFERENCES,
        "MAX_REFERENCES": MAX_REFERENCES,
        "MAX_LEFT_OUT": MAX_LEFT_OUT,
        "RESAMPLES": significance.RESAMPLES,
        "SHUFFLES": significance.SHUFFLES,
    }
    return environment
