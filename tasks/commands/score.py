"""Score anyone's predictions against a data set."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from data.corpus import SPLITS
from pipeline.storage.spreadsheets import tsv_row

USAGE = "PREDICTIONS --dataset PATH [options]"
EXAMPLE = "reelcap score theirs.json --dataset msr-vtt"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("predictions", type=Path, help="ids and captions, as JSON or a table")
    parser.add_argument("--dataset", type=Path, required=True, help="a folder or an annotation file")
    parser.add_argument("--format", default="", help="the data set's format (default: detect it)")
    parser.add_argument("--split", choices=SPLITS, default="test", help="the split to score (default: test)")
    parser.add_argument("--per-item", action="store_true", help="also print each item's scores")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: Namespace) -> int:
    from data.readers import id_aliases, read_corpus
    from pipeline.scoring.predictions import score_file
    from pipeline.settings.plugins import find_format

    data_format, _ = find_format(arguments.format)
    corpus = read_corpus(arguments.dataset, None, data_format)
    aliases = id_aliases(arguments.dataset, data_format)
    scores = score_file(arguments.predictions, corpus, arguments.split, aliases)
    if arguments.json:
        per_item = {"per_item": scores.per_item} if arguments.per_item else {}
        print(json.dumps({**scores.overall, "signature": scores.signature, **per_item}))
        return 0
    if arguments.per_item:
        print(tsv_row(["id", *scores.overall]))
        for item_id, item_scores in scores.per_item.items():
            print(tsv_row([item_id, *(f"{value:.3f}" for value in item_scores.values())]))
        print()
    for metric, value in scores.overall.items():
        print(f"{metric:8}{value:8.3f}")
    print(scores.signature)
    return 0
