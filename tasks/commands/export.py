"""Write features as files, or the index as a table or clips."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

USAGE = "(--backbone NAME | --store DIR | --index) --to PATH"
EXAMPLE = "reelcap export --backbone resnet50 --to features.parquet"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--work-dir", type=Path, default=Path("work"), metavar="DIR", help="default: work")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--backbone", metavar="NAME", help="export this backbone's newest store")
    source.add_argument("--store", type=Path, metavar="DIR", help="export this folder under features/")
    source.add_argument("--index", action="store_true", help="export the shots and their captions")
    parser.add_argument(
        "--layer", default="", metavar="NAME", help="such as pooled or grid, if there are several"
    )
    parser.add_argument(
        "--to", type=Path, required=True, metavar="PATH", help="a folder, .h5 or .parquet; or .csv or .xlsx"
    )


def run(arguments: Namespace) -> int:
    return run_for_index(arguments) if arguments.index else run_for_store(arguments)


def run_for_index(arguments: Namespace) -> int:
    from pipeline.exporting.export import export_index

    exported, left_out = export_index(arguments.work_dir, arguments.to)
    print(f"{exported:,} shots are in {arguments.to}" + (f"; {left_out:,} were left out" if left_out else ""))
    return int(left_out > 0)


def run_for_store(arguments: Namespace) -> int:
    from pipeline.features.export import export_store, find_store
    from pipeline.features.store import open_store

    folder = arguments.store or find_store(arguments.work_dir, arguments.backbone, arguments.layer)
    store = open_store(folder)
    export_store(store, arguments.to)
    print(f"{len(store):,} items of {folder.name} are in {arguments.to}")
    return 0
