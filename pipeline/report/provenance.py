"""The report's provenance sections: items left out, stage times, and how the features were made."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data.corpus import Item
from pipeline.corpus.left_out import read_left_out
from pipeline.report.inputs import ReportInputs, StageOutput, TrainedCaptioner

NO_CAPTIONS = "it has no captions"
EXTRACTION = "ExtractFeatures"


@dataclass(frozen=True)
class LeftOut:
    item: Item
    cause: str
    captioners: tuple[str, ...]  # These captioners left the item out.


@dataclass(frozen=True)
class StageTime:
    stage: str
    part: str
    seconds: float


@dataclass(frozen=True)
class StoreSummary:
    recipe: Mapping[str, Any]
    items: int
    captioners: list[str]  # These captioners read the store.


def items_left_out(inputs: ReportInputs) -> list[LeftOut]:
    """List the items that were left out, test items first since they change what is scored."""
    causes = {
        name: {key: cause for store in model.stores for key, cause in read_left_out(store.folder).items()}
        for name, model in inputs.models.items()
    } | {name: read_left_out(output.predictions) for name, output in inputs.clip_captioners.items()}
    left_out = []
    for item in sorted(inputs.corpus.items, key=lambda item: item.split != "test"):
        captioners = defaultdict(list)
        for name, by_id in causes.items():
            if item.id in by_id or not item.captions:
                captioners[by_id.get(item.id, NO_CAPTIONS)].append(name)
        left_out += [LeftOut(item, cause, tuple(names)) for cause, names in captioners.items()]
    return left_out


def count_by_split(left_out: Sequence[LeftOut]) -> Counter[str]:
    return Counter(item.split for item in {entry.item for entry in left_out})


def stage_times(outputs: Sequence[StageOutput], models: Mapping[str, TrainedCaptioner]) -> list[StageTime]:
    """Total the time of each stage, longest first. Training is broken down by captioner."""
    parts: dict[Path, tuple[str, str]] = {}
    for name, model in models.items():
        parts |= {phase.folder: (phase.record.stage, name) for phase in model.phases.values()}
        parts[model.card.folder] = ("Train", name)
        # The first store's task decodes and extracts for all stores, so extraction has only one total.
        parts |= {store.folder: (EXTRACTION, "all backbones") for store in model.stores}
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    for output in outputs:
        seconds[parts.get(output.folder, (output.record.stage, ""))] += output.record.seconds
    return sorted((StageTime(*key, total) for key, total in seconds.items()), key=lambda t: -t.seconds)


def summarise_stores(models: Mapping[str, TrainedCaptioner]) -> list[StoreSummary]:
    features: dict[object, StoreSummary] = {}
    for name, model in models.items():
        for store in model.stores:
            details = store.record.details
            summary = features.setdefault(store.folder, StoreSummary(details["recipe"], details["items"], []))
            summary.captioners.append(name)
    return sorted(features.values(), key=lambda store: (store.recipe["backbone"], store.recipe["layer"]))
