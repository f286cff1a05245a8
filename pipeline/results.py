"""The Score stage, and its table."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from data.corpus import Corpus
from pipeline.files import write_json
from pipeline.labels.triples import action_accuracy, extract_triples, read_triples
from pipeline.model_folder import ModelCard
from pipeline.outputs import Outcome

RESULTS_FILE = "results.json"
PER_ITEM_FILE = "per-item.json"
COLUMNS = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr", "action accuracy", "picks")


def predictions_file(variant: str = "") -> str:
    return f"predictions-{variant}.json" if variant else "predictions.json"


def score_run(
    predicted: Sequence[tuple[ModelCard, Path]],
    corpus: Corpus,
    triples: tuple[Path, str] | None,
    java: bool,
    folder: Path,
) -> Outcome:
    """Score each model's folder of predictions. `triples` are the references' file and its extractor."""
    from pipeline.scoring.scorer import Scorer

    references = {item.id: item.captions for item in corpus.split("test") if item.captions}
    reference_triples = read_triples(triples[0]) if triples else {}
    results: dict[str, dict[str, Any]] = {"captioners": {}, "variants": {}}
    per_item = {}
    with Scorer(java) as scorer:
        for card, predictions in predicted:
            for variant in ["", *card.spec.variants()]:
                entries = json.loads((predictions / predictions_file(variant)).read_bytes())
                captions = {
                    entry["image_id"]: entry["caption"]
                    for entry in entries
                    if entry["image_id"] in references
                }
                scores = scorer.score(captions, references)
                row: dict[str, Any] = dict(scores.overall)
                if triples:
                    verbs = [triple.verb for triple in extract_triples(list(captions.values()), triples[1])]
                    row["action accuracy"] = action_accuracy(
                        dict(zip(captions, verbs, strict=True)), reference_triples
                    )
                if "picks" in entries[0]:
                    row["picks"] = mean(len(entry["picks"]) for entry in entries)
                row |= {"items": len(captions), "left_out": len(references) - len(captions)}
                row |= {"random_weights": card.random_weights, "signature": scores.signature}
                name = f"{card.captioner}/{variant}" if variant else card.captioner
                results["variants" if variant else "captioners"][name] = row
                per_item[name] = scores.per_item
    write_json(folder / RESULTS_FILE, {"split": "test", **results})
    write_json(folder / PER_ITEM_FILE, {"scores": per_item}, indent=None)
    return Outcome(f"{len(per_item)} sets of captions against {len(references):,} test items")


def format_table(results: Mapping[str, Any]) -> str:
    rows = {}
    for name, row in results["captioners"].items():
        rows[name] = row
        own = ((label.partition("/"), scores) for label, scores in results["variants"].items())
        rows |= {f"  {name}: {variant}": scores for (owner, _, variant), scores in own if owner == name}
    columns = [column for column in COLUMNS if any(column in row for row in rows.values())]
    side = max(map(len, [*rows, "test"]))
    lines = ["test".ljust(side) + "".join(f"  {column:>6}" for column in columns)]
    for label, row in rows.items():
        cells = (
            f"  {f'{row[column]:.1f}' if column in row else '':>{max(6, len(column))}}" for column in columns
        )
        lines.append((label.ljust(side) + "".join(cells)).rstrip())
    for name, row in results["captioners"].items():
        if row["left_out"]:
            lines.append(f"{name}: {row['items']:,} items are scored, and {row['left_out']:,} are left out.")
        if row["random_weights"]:
            lines.append(f"{name}: {', '.join(row['random_weights'])} had RANDOM weights.")
    return "\n".join(lines)
