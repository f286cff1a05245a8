"""Fine-tune the pretrained captioner on your own captions."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from data.media import list_media
from pipeline.retrieval.corrections import read_corrections
from pipeline.retrieval.published import CHECKED_FILE, IndexFolder
from pipeline.runtime.errors import PipelineError
from pipeline.settings.presets import FINETUNE
from tasks.commands.stages import add_datasets, run_command, split_datasets, work_dir_of

EXAMPLE = "reelcap train captions.csv --work-dir work"
ABOUT = "a table or a folder; left out, the index's corrections"


def add_arguments(parser: ArgumentParser) -> None:
    add_datasets(parser, "[DATASET]", ABOUT, "RunAll")


def run(arguments: Namespace) -> int:
    datasets, flags = split_datasets(arguments.flags)
    if datasets[1:] or not all(datasets):
        problem = "is given twice" if datasets[1:] else "is empty"
        raise PipelineError(f"DATASET {problem}. Name one spreadsheet of files and captions, or one folder.")
    if not datasets:
        datasets = [checked_captions(work_dir_of("RunAll", flags))]
    elif is_only_an_index(Path(datasets[0])):
        datasets = [checked_captions(Path(datasets[0]))]
    return run_command("RunAll", datasets, ["--preset", FINETUNE, *flags])


def is_only_an_index(folder: Path) -> bool:
    """Return whether this is a work folder with an index, and not also a folder of footage."""
    return folder.is_dir() and bool(IndexFolder(folder).manifest) and not list_media(folder).files


def checked_captions(work_dir: Path) -> str:
    """Return the table of the user's captions, which is brought up to date first."""
    from pipeline.retrieval.publisher import update_index

    if not (read_corrections(work_dir).all and update_index(work_dir).details["checked"]):
        raise PipelineError(
            f"The index in {work_dir} has no corrected captions. Name a DATASET, or take in a sheet with "
            "`reelcap correct`."
        )
    return str(work_dir / CHECKED_FILE)
