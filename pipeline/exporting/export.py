"""Exports shots in the form that the target's name asks for."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pipeline.exporting.clips import write_clips
from pipeline.exporting.folder import ExportFolder
from pipeline.exporting.footage import usable_shots
from pipeline.exporting.sheet import write_sheet
from pipeline.retrieval.corrections import moment
from pipeline.retrieval.opened import OpenedIndex
from pipeline.retrieval.shots import IndexedShot
from pipeline.runtime.errors import PipelineError
from pipeline.storage.spreadsheets import SPREADSHEETS

log = logging.getLogger("reelcap")


def export_index(work_dir: Path, target: Path) -> tuple[int, int]:
    """Export all shots, and return how many are in the target and how many were left out."""
    opened_at, index = moment(), OpenedIndex(work_dir)
    shots = list(index.database.shots())
    if target.suffix.lower() in SPREADSHEETS:
        exported = write_sheet(usable_shots(shots, work_dir, needs_files=False), opened_at, target)
        return exported, len(shots) - exported
    roots = [Path(folder.root) for folder in index.folders]
    _check_folder(target, roots)
    shots = _with_pictures(shots)
    exported = write_clips(shots, ExportFolder(target, work_dir, roots), work_dir)
    return exported, len(shots) - exported


def _check_folder(target: Path, roots: Sequence[Path]) -> None:
    if (target.suffix or target.exists()) and not target.is_dir():
        raise PipelineError(f"--to {target} is neither a .csv or .xlsx file nor a folder. Name one of those.")
    if target.resolve() in map(Path.resolve, roots):
        raise PipelineError(
            f"--to {target} is an indexed folder, so the clips would be indexed as footage. Name another "
            f"folder, such as {target / 'clips'}."
        )


def _with_pictures(shots: Sequence[IndexedShot]) -> list[IndexedShot]:
    if sounds := [shot for shot in shots if not shot.has_picture]:
        log.warning(
            "Rows of sound alone, which give no clip: %d (the first: %s)", len(sounds), sounds[0].path
        )
    return [shot for shot in shots if shot.has_picture]
