"""The report's analyses of words, gates and picks, for whichever captioners have them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np

from data.corpus import Corpus
from pipeline.evaluation.analyses import (
    BANDS,
    WordAnalysis,
    mean_by_kind,
    read_picks,
    unevenness,
    within_limits,
)
from pipeline.labels.words import is_english, read_words
from pipeline.report.inputs import ReportInputs, TrainedCaptioner

TRACED_ITEMS = 200


@dataclass(frozen=True)
class PickSummary:
    mean: float
    within_limits: float
    unevenness: float
    counts: list[int]  # counts[n] is the number of videos with n + 1 picks.
    positions: list[int]  # positions[n] is the number of videos in which frame n was picked.


def summarise_picks(name: str, model: TrainedCaptioner) -> dict[str, PickSummary]:
    summaries, spec = {}, model.card.spec
    for variant in ("", *spec.variants()):
        if picks := read_picks(model.predictions, variant) if model.predictions else ():
            counts, positions = Counter(map(len, picks)), Counter(chain.from_iterable(picks))
            frames = range(max(max(positions) + 1, *(stream.count for stream in spec.inputs().values())))
            summaries[f"{name}/{variant}".rstrip("/")] = PickSummary(
                fmean(map(len, picks)),
                within_limits(picks, spec),
                unevenness(picks),
                [counts[frame + 1] for frame in frames],
                [positions[frame] for frame in frames],
            )
    return summaries


def mean_gates(model: TrainedCaptioner, corpus: Corpus, captions: Mapping[str, str]) -> dict[bool, float]:
    """Return the mean gate on content words (True) and on the rest, or {} if the captioner has no gate."""
    import torch

    from models.captioners.interface import Captioner, captioner_class
    from pipeline.features.splits import Split
    from pipeline.trained.networks import load_network

    card = model.card
    if not model.predictions or captioner_class(card.spec).trace is Captioner.trace:
        return {}
    network, metadata = load_network(card.spec, card.folder, card.pretrained)
    stores = {name: store.folder for name, store in zip(card.spec.inputs(), model.stores, strict=True)}
    items = tuple(item for item in corpus.split("test") if item.id in captions)[:TRACED_ITEMS]
    split = Split(replace(corpus, items=items), "test", stores, metadata.categories, torch.device("cpu"))
    values: list[tuple[str, float]] = []
    for row, item in enumerate(split.items):
        with torch.no_grad():
            trace = network.trace(split.videos(np.array([row])), captions[item.id])
        gates = [gate for name, gate in trace.steps.items() if name.endswith("gate")] if trace else []
        if not (trace and gates):
            break
        values += zip(trace.words, torch.stack(gates).mean(0).flatten().tolist(), strict=True)
    return mean_by_kind(values)


def analyse(inputs: ReportInputs, captions: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
    """Return the template's values for the analysis. `captions` is by captioner or variant, then item id."""
    corpus, words = inputs.corpus, WordAnalysis(inputs.corpus)
    references = [item.captions[0] for item in corpus.split("test") if item.captions][:TRACED_ITEMS]
    is_mostly_english = fmean(is_english(read_words(caption)) for caption in references) > 0.5
    recall, errors, gates = {}, {}, {}
    picks: dict[str, PickSummary] = {}
    for name in captions if words.bands else ():
        by_band = words.recall(captions[name]).sum(0)
        recall[name] = [hits / total if total else None for hits, total in by_band]
    for name, model in inputs.models.items():
        picks |= summarise_picks(name, model)
        if is_mostly_english:  # Content words are recognised only in English.
            errors[name] = words.errors(captions[name])
            gates[name] = mean_gates(model, corpus, captions[name])
    return {"bands": list(BANDS), "recall": recall, "errors": errors, "gates": gates, "picks": picks}
