"""Exports shots in the form that the target's name asks for."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pipeline.exporting.clips import write_clips
from pipeline.exporting.correcting import shots_of_sheet
from pipeline.exporting.folder import ExportFolder
from pipeline.exporting.footage import usable_shots
from pipeline.exporting.options import TIMELINES, ExportOptions
from pipeline.exporting.selections import picks_of, read_selections
from pipeline.exporting.sheet import in_review_order, write_sheet
from pipeline.retrieval.opened import OpenedIndex
from pipeline.retrieval.search import Hit
from pipeline.retrieval.shots import IndexedShot
from pipeline.runtime.errors import PipelineError
from pipeline.storage.spreadsheets import SPREADSHEETS

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class Exported:
    count: int
    failed: int  # These shots' files are missing, changed or damaged.
    paths: Sequence[Path]
    unsuitable: Counter[str] = field(default_factory=Counter)  # These shots give no clip, by cause.

    def __str__(self) -> str:
        parts = [f"{self.count:,} shots are in {', '.join(map(str, self.paths)) or 'no file'}"]
        parts += [
            f"{count:,} {'is' if count == 1 else 'are'} {cause}" for cause, count in self.unsuitable.items()
        ]
        return "; ".join(parts + ([f"{self.failed:,} were left out"] if self.failed else []))


def export_index(work_dir: Path, target: Path, options: ExportOptions, only: Path | None = None) -> Exported:
    """Export all shots, or those that are left in the sheet `only`."""
    index = OpenedIndex(work_dir)
    shots = shots_of_sheet(only, index) if only else list(index.database.shots())
    is_review = target.suffix.lower() in SPREADSHEETS
    return export_shots(index, in_review_order(shots) if is_review else shots, target, options)


def export_selection(work_dir: Path, name: str, target: Path, options: ExportOptions) -> Exported:
    index, picks = OpenedIndex(work_dir), picks_of(read_selections(work_dir), name)
    found = {pick: pick.shot_in(index.database) for pick in picks}
    for pick in (pick for pick, shot in found.items() if not shot):
        log.error(
            "%s is no longer in the index. Index its folder, or take it out of the selection.", pick.file
        )
    shots = [shot for shot in found.values() if shot]
    if target.suffix.lower() in SPREADSHEETS:  # A sheet has the times of its rows, which here are trimmed.
        shots = [replace(shot, start=shot.clean_start or 0, end=shot.clean_end or 0) for shot in shots]
    exported = export_shots(index, shots, target, options)
    return replace(exported, failed=exported.failed + len(picks) - len(shots))


def export_hits(index: OpenedIndex, hits: Sequence[Hit], target: Path, options: ExportOptions) -> Exported:
    """Export the shots of some hits, each once. On a timeline, a spoken hit starts at its words."""
    shots = []
    for hit in {hit.id: hit for hit in hits}.values():
        [shot] = index.database.shots("id = ?", hit.id)
        is_moment = (hit.start, hit.end) != (shot.start, shot.end) and target.suffix.lower() in TIMELINES
        shots.append(replace(shot, clean_start=hit.start, clean_end=hit.end) if is_moment else shot)
    return export_shots(index, shots, target, options, keeps_others=True)


def export_shots(
    index: OpenedIndex,
    shots: Sequence[IndexedShot],
    target: Path,
    options: ExportOptions,
    keeps_others: bool = False,
) -> Exported:
    """Export shots in their order. Unless it `keeps_others`, a folder loses its earlier clips."""
    options.check(target)
    shots = _best_copies(shots) if options.unique else shots
    if target.suffix.lower() in SPREADSHEETS:
        count = write_sheet(usable_shots(shots, index.work_dir, needs_files=False), index.opened_at, target)
        return Exported(count, len(shots) - count, [target])
    if target.suffix.lower() in TIMELINES:
        from pipeline.exporting.timelines import write_timelines  # The others do without its imports.

        count, paths = write_timelines(
            usable_shots(shots, index.work_dir, needs_files=True), target, options.handles
        )
        return Exported(count, len(shots) - count, paths)

    roots = [Path(folder.root) for folder in index.folders]
    if target.resolve() in map(Path.resolve, roots):
        raise PipelineError(
            f"--to {target} is an indexed folder, so the clips would be indexed as footage. Name another "
            f"folder, such as {target / 'clips'}."
        )
    folder = ExportFolder(target, index.work_dir, roots)
    if options.is_for_trainer:
        from pipeline.exporting.training_set import write_training_set

        count, unsuitable = write_training_set(shots, options.shape, options.prefix, folder)
    else:
        count, unsuitable = write_clips(shots, folder, options.handles, keeps_others)
        for shot, cause in unsuitable.items():
            log.warning("%s at %g s gives no clip, since it is %s.", shot.path, shot.start, cause)
    causes = Counter(cause.partition(":")[0] for cause in unsuitable.values())
    return Exported(count, len(shots) - count - len(unsuitable), [target], causes)


def _best_copies(shots: Sequence[IndexedShot]) -> list[IndexedShot]:
    """Keep one shot of each set of copies: the best if it is among them, and otherwise the first."""
    kept = {shot.duplicate_of or shot.id: shot for shot in reversed(shots)}
    kept |= {shot.id: shot for shot in shots if not shot.duplicate_of}
    return [shot for shot in shots if kept[shot.duplicate_of or shot.id] is shot]
