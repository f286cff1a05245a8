"""Write shots as clips, a sheet or a timeline; or features."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pipeline.exporting.options import ExportOptions
from pipeline.runtime.errors import PipelineError
from tasks.commands.export_options import TARGETS, add_export_options, export_options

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
        "--to",
        type=Path,
        required=True,
        metavar="PATH",
        help=f"a folder, .h5 or .parquet; for the index, {TARGETS}",
    )
    chosen = parser.add_mutually_exclusive_group()
    chosen.add_argument(
        "--only", type=Path, metavar="SHEET", help="only the shots that are left in this sheet"
    )
    chosen.add_argument("--selection", metavar="NAME", help="only those of a selection of `reelcap serve`")
    add_export_options(parser, are_listed=True)


def run(arguments: Namespace) -> int:
    return run_for_index(arguments) if arguments.index else run_for_store(arguments)


def run_for_index(arguments: Namespace) -> int:
    from pipeline.exporting.export import export_index, export_selection

    if arguments.selection is None:
        exported = export_index(arguments.work_dir, arguments.to, export_options(arguments), arguments.only)
    else:
        exported = export_selection(
            arguments.work_dir, arguments.selection, arguments.to, export_options(arguments)
        )
    print(exported)
    return int(exported.failed > 0)


def run_for_store(arguments: Namespace) -> int:
    from pipeline.features.export import export_store, find_store
    from pipeline.features.store import open_store

    if arguments.only or arguments.selection or export_options(arguments) != ExportOptions():
        raise PipelineError("Features are exported as they are. Leave out the flags that are for --index.")
    folder = arguments.store or find_store(arguments.work_dir, arguments.backbone, arguments.layer)
    store = open_store(folder)
    export_store(store, arguments.to)
    print(f"{len(store):,} items of {folder.name} are in {arguments.to}")
    return 0
