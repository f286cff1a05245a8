"""The Score stage, and the rows and columns that its tables share."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean
from typing import Any

from data.corpus import Corpus
from models.captioners.spec import ZERO_SHOT
from pipeline.evaluation import tables
from pipeline.features.store import Store
from pipeline.grounding.score import DISTINCT, GROUNDING, SELF_RETRIEVAL, Grounding, distinct_share, signature
from pipeline.labels.triples import action_accuracy, extract_triples, read_triples
from pipeline.scoring.significance import intervals, paired_test
from pipeline.scoring.statistics import Statistics, mean_counts, write_statistics
from pipeline.storage.files import write_json
from pipeline.storage.outputs import Outcome
from pipeline.trained.metadata import predictions_file

RESULTS_FILE = "results.json"
PER_ITEM_FILE = "per-item.json"
STATISTICS_FILE = "statistics.json"
PAGE_FILE = "report.html"
CSV_FILE, MARKDOWN_FILE, LATEX_FILE = "results.csv", "results.md", "results.tex"
REPORT_FILES = (PAGE_FILE, CSV_FILE, MARKDOWN_FILE, LATEX_FILE)
GROUPS = ("captioners", "variants", "baselines")
METRICS = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr")
COLUMNS = (*METRICS, "action accuracy", "picks", GROUNDING, SELF_RETRIEVAL, DISTINCT)
# "copies" counts the test items whose media are also in another split. The others are --limit and --folds.
COUNTED_CAUTIONS = ("copies", "limit", "folds")
OPTIONAL_FIELDS = ("old_code", *COUNTED_CAUTIONS)  # A row has these fields only where they apply.
VALIDATION = "validation CIDEr"
MAIN_COLUMNS = (VALIDATION, "BLEU-4", "METEOR", "ROUGE-L", "CIDEr")  # Tables of several runs show only these.
AGAINST_ZERO_SHOT = "against_zero_shot"  # This field holds a fine-tuned captioner's paired test in CIDEr.
GROUNDING_INTERVAL, GROUNDING_SIGNATURE = "grounding_interval", "grounding_signature"
CONSTANT, NEAREST = "constant sentence", "nearest neighbour"


@dataclass(frozen=True)
class Predicted:
    """One captioner's predictions for the test split."""

    captioner: str
    folder: Path  # This folder holds the prediction files.
    variants: Sequence[str] = ()
    validation_cider: float | None = None  # This is None if the captioner was not validated.
    random_weights: Sequence[str] = ()  # These backbones had random weights.
    is_edited: bool = False  # The captioner's code was edited after training.
    cautions: Mapping[str, int] = field(default_factory=dict)  # The keys are from COUNTED_CAUTIONS.


@dataclass(frozen=True)
class ScoreInputs:
    """What the Score stage reads."""

    predicted: Sequence[Predicted]
    corpus: Corpus
    triples: tuple[Path, str] | None  # These are the file of reference triples and their extractor's name.
    features: Path | None  # The nearest-neighbour baseline searches this store.
    java: bool
    grounding: tuple[Path, Path] | None = None  # These are the store of embeddings and the text tower.


@dataclass(frozen=True)
class System:
    """A set of captions to score, from a captioner, a variant of one, or a baseline."""

    group: str
    name: str
    captions: dict[str, str]
    metadata: dict[str, Any]  # These are the row's fields other than scores.


def _model_systems(predicted: Predicted, references: Mapping[str, Sequence[str]]) -> Iterator[System]:
    for variant in ["", *predicted.variants]:
        entries = json.loads((predicted.folder / predictions_file(variant)).read_bytes())
        captions = {
            entry["image_id"]: entry["caption"] for entry in entries if entry["image_id"] in references
        }
        metadata: dict[str, Any] = {"random_weights": list(predicted.random_weights)}
        metadata |= {"old_code": True} if predicted.is_edited else {}
        metadata |= predicted.cautions
        if "picks" in entries[0]:
            metadata["picks"] = mean(len(entry["picks"]) for entry in entries)
        if variant:
            yield System("variants", f"{predicted.captioner}/{variant}", captions, metadata)
        else:
            validated = {} if predicted.validation_cider is None else {VALIDATION: predicted.validation_cider}
            yield System("captioners", predicted.captioner, captions, validated | metadata)


def _baseline_systems(corpus: Corpus, features: Path | None, models: Sequence[System]) -> list[System]:
    from models.backbones.registry import RANDOM_WEIGHTS
    from pipeline.scoring.baselines import constant_sentence, nearest_captions

    store = Store(features) if features else None
    training = [item for item in corpus.split("train") if item.captions]
    captioned = dict.fromkeys(item_id for model in models for item_id in model.captions)
    ids = [item_id for item_id in captioned if store is None or item_id in store]
    if not (ids and training):
        return []
    sentence = constant_sentence(training)
    constant = dict.fromkeys(ids, sentence)
    systems = [System("baselines", CONSTANT, constant, {"sentence": sentence, "random_weights": []})]
    # A run that trains nothing extracts only the test split.
    if store and any(item.id in store for item in training):
        backbone = store.description["backbone"]
        random_weights = [backbone] if store.description.get("weights") == RANDOM_WEIGHTS else []
        metadata = {"backbone": backbone, "random_weights": random_weights}
        systems.append(System("baselines", NEAREST, nearest_captions(training, store, ids), metadata))
    return systems


def _add_grounding(
    grounded: Mapping[str, Mapping[str, float]],
    per_item: dict[str, dict[str, float]],
    statistics: Statistics,
    row: dict[str, Any],
) -> Statistics:
    """Add the grounded items' scores to `per_item` and their means to `row`, and return the statistics."""
    if not grounded:
        return statistics
    counts = dict(statistics.counts)
    for item_id, scores in grounded.items():
        per_item[item_id] |= scores
    for metric in (GROUNDING, SELF_RETRIEVAL):
        row[metric] = mean(scores[metric] for scores in grounded.values())
        counts[metric] = mean_counts([scores.get(metric, 0) / 100 for scores in per_item.values()])
        counts[metric][:, 1] = [item_id in grounded for item_id in per_item]  # Only these items count.
    statistics = replace(statistics, counts=counts)
    row[GROUNDING_INTERVAL] = intervals(statistics).get(GROUNDING)
    return statistics


def score_run(inputs: ScoreInputs, folder: Path) -> Outcome:
    """Score each model's predictions and the baselines, and write the results into the folder."""
    from pipeline.scoring.scorer import Scorer

    corpus, triples = inputs.corpus, inputs.triples
    references = {item.id: item.captions for item in corpus.split("test") if item.captions}
    reference_triples = read_triples(triples[0]) if triples else {}
    systems = [system for model in inputs.predicted for system in _model_systems(model, references)]
    systems += _baseline_systems(corpus, inputs.features, systems)
    results: dict[str, dict[str, Any]] = {group: {} for group in GROUPS}
    per_item, statistics = {}, {}
    with Scorer(inputs.java) as scorer:
        for system in systems:
            scores = scorer.score(system.captions, references)
            row: dict[str, Any] = dict(scores.overall)
            counts = dict(scores.statistics.counts)
            if triples:
                texts = [system.captions[item_id] for item_id in scores.per_item]
                correct = [
                    action_accuracy({item_id: triple.verb}, reference_triples) / 100
                    for item_id, triple in zip(
                        scores.per_item, extract_triples(texts, triples[1]), strict=True
                    )
                ]
                row["action accuracy"], counts["action accuracy"] = 100 * mean(correct), mean_counts(correct)
            row[DISTINCT] = distinct_share(list(system.captions.values()))
            row |= {"items": len(scores.per_item), "left_out": len(references) - len(scores.per_item)}
            results[system.group][system.name] = {**row, **system.metadata, "signature": scores.signature}
            per_item[system.name] = scores.per_item
            statistics[system.name] = replace(scores.statistics, counts=counts)
    if inputs.grounding:
        store, grounding = Store(inputs.grounding[0]), Grounding(inputs.grounding[1])
        for system in systems:
            grounded = grounding.score_items(system.captions, store)
            scores_by_id, row = per_item[system.name], results[system.group][system.name]
            statistics[system.name] = _add_grounding(grounded, scores_by_id, statistics[system.name], row)
            row[GROUNDING_SIGNATURE] = signature(store.description, len(grounded))
    for name, row in results["captioners"].items():
        if pretrained := statistics.get(f"{name}/{ZERO_SHOT}"):
            test = paired_test(statistics[name], pretrained)["CIDEr"]
            row[AGAINST_ZERO_SHOT] = {"difference": test.value, "p": test.p, "significant": test.significant}
    captions = {system.name: system.captions for system in systems}
    write_json(folder / RESULTS_FILE, {"split": "test", **results})
    write_json(folder / PER_ITEM_FILE, {"scores": per_item, "captions": captions}, indent=None)
    write_statistics(folder / STATISTICS_FILE, statistics)
    return Outcome(f"{len(systems)} sets of captions against {len(references):,} test items")


def cautions_for(name: str, row: Mapping[str, Any]) -> list[str]:
    """List the cautions that every table must show with this row."""
    lines = []
    if row["random_weights"]:
        lines.append(f"{name}: {', '.join(row['random_weights'])} had RANDOM weights.")
    if row.get("old_code"):
        lines.append(
            f"{name}: these scores are of OLD CODE, which was edited after training. Train it again."
        )
    if row.get("copies"):
        lines.append(f"{name}: {row['copies']:,} of the test items are COPIES of items in other splits.")
    if row.get("limit"):
        lines.append(f"These scores are of a TRIAL on {row['limit']:,} items (--limit).")
    if row.get("folds"):
        lines.append(f"These scores are of the training split's {row['folds']} FOLDS, not of the test split.")
    return lines


def bad_results(results: Mapping[str, Any], dataset: str = "DATASET") -> list[str]:
    """List a warning, with the next step, for each captioner whose scores say that it should not be used."""
    constant, lines = results.get("baselines", {}).get(CONSTANT), []
    for name, row in results["captioners"].items():
        if row.get("limit"):  # A trial is not meant to score well.
            continue
        if constant and row["items"] > 1 and row["CIDEr"] <= constant["CIDEr"]:
            if AGAINST_ZERO_SHOT in row:
                step = "Check that each caption matches its clip, and add more captions."
            else:
                step = f"Add more captions, or fine-tune a pretrained captioner: `reelcap train {dataset}`."
            lines.append(
                f"{name} does not beat one constant sentence (CIDEr {row['CIDEr']:.1f} against "
                f"{constant['CIDEr']:.1f}). {step}"
            )
        test = row.get(AGAINST_ZERO_SHOT)
        if test and test["significant"] and test["difference"] < 0:
            lines.append(
                f"Fine-tuning made {name} clearly worse than zero-shot, by {-test['difference']:.1f} in "
                "CIDEr. Check that the training captions match their clips and the style of the test "
                f"captions, or lower {name}.learning_rate. Until then, caption without --model."
            )
    return lines


def validation_rank(row: Mapping[str, Any]) -> float:
    """Return a sort key that puts the best validation score first, and rows without one last."""
    return -row.get(VALIDATION, -1)


def ordered_rows(results: Mapping[str, Any], captioners: Iterable[str]) -> list[tuple[str, str, Any]]:
    """List each row's name, kind and values: each captioner followed by its variants, then the baselines."""
    rows = []
    for name in captioners:
        rows.append((name, "captioner"))
        rows += [(label, "variant") for label in results["variants"] if label.partition("/")[0] == name]
    rows += [(name, "baseline") for name in results.get("baselines", ())]
    return [(name, kind, results[f"{kind}s"][name]) for name, kind in rows]


def columns_in(rows: Iterable[Mapping[str, Any]], columns: Iterable[str]) -> list[str]:
    """Keep the columns that at least one row has."""
    present = {key for row in rows for key in row}
    return [column for column in columns if column in present]


def score_cell(row: Mapping[str, Any], column: str) -> str:
    return f"{row[column]:.1f}" if column in row else ""


def mean_cell(value: float, deviation: float | None) -> str:
    return f"{value:.1f}" + ("" if deviation is None else f" ± {deviation:.1f}")


def format_scores(results: Mapping[str, Any]) -> str:
    """Format results.json for the terminal: the score table, then the captioners' cautions."""
    rows = {
        f"  {name.replace('/', ': ', 1)}" if kind == "variant" else name: values
        for name, kind, values in ordered_rows(results, results["captioners"])
    }
    columns = columns_in(rows.values(), COLUMNS)
    cells = [[label, *(score_cell(row, column) for column in columns)] for label, row in rows.items()]
    lines = [tables.format_table([["test", *columns], *cells])]
    for name, row in results["captioners"].items():
        if row["left_out"]:
            lines.append(f"{name}: {row['items']:,} items are scored, and {row['left_out']:,} are left out.")
        lines += cautions_for(name, row)
    return "\n".join([lines[0], *dict.fromkeys(lines[1:])])
