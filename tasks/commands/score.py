"""Score anyone's predictions against a data set."""

import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from data.corpus import SPLITS
from pipeline.evaluation.results import GROUNDING_INTERVAL, GROUNDING_SIGNATURE
from pipeline.grounding.score import GROUNDING
from pipeline.runtime.errors import PipelineError
from pipeline.storage.spreadsheets import SPREADSHEETS, tsv_row, write_spreadsheet

USAGE = "PREDICTIONS --dataset PATH [options]"
EXAMPLE = "reelcap score theirs.json --dataset msr-vtt"
PRINT = "-"  # The value of --per-item when it names no file.


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("predictions", nargs="?", type=Path, help="ids and captions, as JSON or a table")
    parser.add_argument("--dataset", type=Path, required=True, help="a folder or an annotation file")
    parser.add_argument("--format", default="", help="the data set's format (default: detect it)")
    parser.add_argument("--split", choices=SPLITS, default="test", help="the split to score (default: test)")
    parser.add_argument(
        "--grounding", action="store_true", help="also score how well the frames support them"
    )
    parser.add_argument(
        "--work-dir", type=Path, default=Path("work"), help="where --grounding keeps features"
    )
    parser.add_argument("--set", default="", metavar="K=V,K=V", help="settings for --grounding")
    parser.add_argument(
        "--per-item", nargs="?", const=PRINT, metavar="OUT", help="print each item's scores, or write a sheet"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


@dataclass
class Results:
    captions: dict[str, str] = field(default_factory=dict)
    overall: dict[str, float] = field(default_factory=dict)
    per_item: dict[str, dict[str, float]] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    interval: tuple[float, float] | None = None  # That of grounding.

    def add(self, overall: Mapping[str, float], per_item: Mapping[str, Mapping[str, float]]) -> None:
        self.overall |= overall
        for item_id, scores in per_item.items():
            self.per_item.setdefault(item_id, {}).update(scores)

    @property
    def item_metrics(self) -> list[str]:
        return list(dict.fromkeys(metric for scores in self.per_item.values() for metric in scores))


def score(arguments: Namespace, with_captions: bool) -> Results:
    from data.readers import id_aliases, read_corpus
    from pipeline.scoring.grounding_items import predicted_items
    from pipeline.scoring.predictions import score_file
    from pipeline.settings.plugins import find_format
    from tasks.grounding import score_grounding

    data_format, _ = find_format(arguments.format)
    corpus = read_corpus(arguments.dataset, None, data_format)
    matching = (arguments.predictions, corpus, arguments.split, id_aliases(arguments.dataset, data_format))
    has_references = any(item.captions for item in corpus.split(arguments.split))
    results = Results()
    if has_references or not arguments.grounding:
        scores = score_file(*matching)
        results.add(scores.overall, scores.per_item)
        results.signatures["signature"] = scores.signature
    if not (arguments.grounding or with_captions):
        return results
    predicted = predicted_items(*matching)
    results.captions = {item.id: item.captions[0] for item in predicted.items}
    if arguments.grounding:
        grounded = score_grounding(predicted, arguments.work_dir, arguments.set)
        results.add(grounded.overall, grounded.per_item)
        results.signatures[GROUNDING_SIGNATURE], results.interval = grounded.signature, grounded.interval
    return results


def check_sheet(path: Path) -> None:
    if path.suffix.lower() not in SPREADSHEETS:
        raise PipelineError(
            f"--per-item {path} is not a .csv or .xlsx file. Name one, or name none to print."
        )
    if os.path.lexists(path):
        raise PipelineError(f"{path} exists. Remove it, or name another file.")


def write_sheet(results: Results, path: Path) -> None:
    metrics = results.item_metrics
    rows = (
        [
            item_id,
            results.captions[item_id],
            *(round(row[name], 3) if name in row else None for name in metrics),
        ]
        for item_id, row in results.per_item.items()
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_spreadsheet(path, ["id", "caption", *metrics], rows)


def print_results(results: Results, per_item: bool) -> None:
    if per_item:
        metrics = results.item_metrics
        print(tsv_row(["id", *metrics]))
        for item_id, row in results.per_item.items():
            print(tsv_row([item_id, *(f"{row[name]:.3f}" if name in row else "" for name in metrics)]))
        print()
    width = 1 + max(map(len, results.overall))
    for metric, value in results.overall.items():
        has_interval = metric == GROUNDING and results.interval
        interval = "  [{:.3f}, {:.3f}]".format(*results.interval or ()) if has_interval else ""
        print(f"{metric:{width}}{value:8.3f}{interval}")
    print(*results.signatures.values(), sep="\n")


def run(arguments: Namespace) -> int:
    if arguments.predictions is None:  # In `--per-item theirs.json`, the file is the predictions.
        if arguments.per_item in (None, PRINT):
            raise PipelineError(f"Name the file of predictions, as in `{EXAMPLE}`.")
        arguments.predictions, arguments.per_item = Path(arguments.per_item), PRINT
    sheet = None if arguments.per_item in (None, PRINT) else Path(arguments.per_item)
    if sheet:
        check_sheet(sheet)
    results = score(arguments, with_captions=bool(sheet))
    if sheet:
        write_sheet(results, sheet)
    if arguments.json:
        interval = {GROUNDING_INTERVAL: results.interval} if arguments.grounding else {}
        per_item = {"per_item": results.per_item} if arguments.per_item == PRINT else {}
        print(json.dumps({**results.overall, **interval, **results.signatures, **per_item}))
    else:
        print_results(results, per_item=arguments.per_item == PRINT)
    return 0
