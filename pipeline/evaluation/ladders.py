"""Each paper's ablation ladder, and its table, in which every rung is tested against one control."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from data.corpus import Corpus
from models.captioners.spec import Spec
from pipeline.evaluation.analyses import RARE_BANDS, WordAnalysis, read_picks, unevenness, within_limits
from pipeline.evaluation.results import MAIN_COLUMNS, PER_ITEM_FILE, RESULTS_FILE, STATISTICS_FILE, VALIDATION
from pipeline.evaluation.score_table import ScoreTable, mean_row
from pipeline.scoring.significance import compare_with_intervals
from pipeline.scoring.statistics import Statistics, pooled, read_statistics

RARE = "rare words"
PICK_COLUMNS = ("picks", "within limits", "unevenness")


@dataclass(frozen=True)
class Rung:
    name: str
    captioner: str
    changes: str = ""  # The changes to the captioner's settings.
    variant: str = ""  # A variant of the captioner, which needs no training of its own.
    is_control: bool = False

    @property
    def assignments(self) -> str:
        return ",".join(f"{self.captioner}.{change}" for change in self.changes.split())


@dataclass(frozen=True)
class Ladder:
    rungs: tuple[Rung, ...]
    columns: tuple[str, ...] = ()  # The columns that the table has beside the scores.


ONE_STREAM = "motion_backbone=none"
NO_MEMORY = "mix=0 memory_epochs=1"
EVEN = "even_picks=true"

LADDERS = {
    "cam-rnn": Ladder(
        (
            Rung("Mean Pool (None-RNN)", "cam-rnn", f"{ONE_STREAM} form=none-rnn", is_control=True),
            Rung("Frame-RNN", "cam-rnn", f"{ONE_STREAM} form=frame-rnn"),
            Rung("Visual-RNN", "cam-rnn", f"{ONE_STREAM} form=visual-rnn"),
            Rung("VT-RNN", "cam-rnn", f"{ONE_STREAM} form=vt-rnn"),
            Rung("CAM-RNN", "cam-rnn", f"{ONE_STREAM} form=cam-rnn"),
        )
    ),
    "marn": Ladder(
        (
            Rung("SA-LSTM", "marn", f"{ONE_STREAM} cell=lstm coherence=0 {NO_MEMORY}"),
            Rung("Base decoder", "marn", "coherence=0", "base", is_control=True),
            Rung("With the memory", "marn", "coherence=0"),
            Rung("With the coherent loss", "marn", variant="base"),
            Rung("MARN, with both", "marn"),
        ),
        (RARE,),
    ),
    "saat": Ladder(
        (
            Rung("No triples", "saat", "triple_weight=0 verb_guidance=false", is_control=True),
            Rung("No verb guidance", "saat", "verb_guidance=false"),
            Rung("No boxes or self-attention", "saat", "boxes=false self_attention=false"),
            Rung("SAAT", "saat"),
        ),
        ("action accuracy",),
    ),
    "picknet": Ladder(
        (
            Rung("All frames", "picknet", EVEN, "all-frames"),
            Rung("Random", "picknet", EVEN, "random", is_control=True),
            Rung("Evenly spaced", "picknet", EVEN, "even"),
            Rung("k-means", "picknet", EVEN, "k-means"),
            Rung("PickNet (V)", "picknet", f"{EVEN} language_reward=0"),
            Rung("PickNet (L)", "picknet", f"{EVEN} diversity_reward=0"),
            Rung("PickNet (V+L)", "picknet", EVEN),
        ),
        PICK_COLUMNS,
    ),
    "sat": Ladder(
        (
            Rung("Soft attention", "sat-soft", is_control=True),
            Rung("Hard attention", "sat-hard", "inference=expected"),
            Rung("Hard, arg-max", "sat-hard", "inference=arg-max"),
            Rung("Hard, sampled", "sat-hard", "inference=sampled"),
            Rung("Hard, arg-max, no REINFORCE", "sat-hard", "inference=arg-max reinforce=0"),
        )
    ),
}


@dataclass(frozen=True)
class RungRun:
    """One seed and fold of a rung."""

    spec: Spec
    corpus: Corpus
    predictions: Path
    scores: Path
    tuned: Mapping[str, float]  # What its phases chose on validation, such as MARN's lambda.


def measure(rung: Rung, run: RungRun, columns: Sequence[str]) -> tuple[dict[str, Any], Statistics]:
    name = "/".join(filter(None, [rung.captioner, rung.variant]))
    results = json.loads((run.scores / RESULTS_FILE).read_bytes())
    row = results["variants" if rung.variant else "captioners"][name]
    statistics = read_statistics(run.scores / STATISTICS_FILE)[name]
    if RARE in columns:
        per_item = json.loads((run.scores / PER_ITEM_FILE).read_bytes())
        captions = {item_id: per_item["captions"][name][item_id] for item_id in per_item["scores"][name]}
        counts = WordAnalysis(run.corpus).recall(captions)[:, :RARE_BANDS].sum(1)
        if counts[:, 1].any():
            row[RARE] = 100 * counts[:, 0].sum() / counts[:, 1].sum()
            statistics = replace(statistics, counts={**statistics.counts, RARE: counts})
    if picks := read_picks(run.predictions, rung.variant):
        row |= {"within limits": 100 * within_limits(picks, run.spec), "unevenness": unevenness(picks)}
    return row, statistics


def ladder_table(ladder: Ladder, runs: Mapping[Rung, Sequence[RungRun]]) -> ScoreTable:
    rows, sets, notes = [], {}, []
    for rung in ladder.rungs:
        values, statistics = zip(*(measure(rung, run, ladder.columns) for run in runs[rung]), strict=True)
        rows.append(mean_row(rung.name, "captioner", values, ladder.columns))
        sets[rung.name] = pooled(statistics)
        for name in runs[rung][0].tuned if not rung.variant else ():
            chosen = ", ".join(f"{run.tuned[name]:g}" for run in runs[rung])
            notes.append(f"{rung.name}: {name} was tuned to {chosen}.")

    control = next(rung.name for rung in ladder.rungs if rung.is_control)
    tests = compare_with_intervals(sets, [(name, control) for name in sets if name != control])
    for name, by_metric in tests.items():
        if (rare := by_metric.get(RARE)) and rare["interval"]:
            interval = "[{:+.2f}, {:+.2f}]".format(*rare["interval"])
            notes.append(f"{name}: the recall of rare words differs by {rare['difference']:+.2f} {interval}.")
    tested = (row.tested(tests.get(row.name, {}), control) for row in rows)
    scores = (column for column in MAIN_COLUMNS if column != VALIDATION)
    return ScoreTable(tuple(tested), (*scores, *ladder.columns), tuple(notes))
