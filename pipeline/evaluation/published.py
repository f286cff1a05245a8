"""Telling a published run's files from the user's own files in the same folder."""

import filecmp
import glob
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline.evaluation.results import REPORT_FILES, RESULTS_FILE
from pipeline.runtime.errors import PipelineError
from pipeline.storage.checksums import has_checksum
from pipeline.storage.files import has_fields, read_json
from pipeline.storage.outputs import load_record
from pipeline.storage.ownership import is_within, names_in, remove_files
from pipeline.trained.folder import MODEL_FILE
from pipeline.trained.metadata import predictions_file

RUN_FILE = "run.json"
SUMMARY_FILE = "summary.json"  # summarises the sweep that the top-level run belongs to
MODELS = "models"
PREDICTIONS_SUFFIX = ".predictions.json"


def read_run_file(folder: Path) -> dict[str, Any] | None:
    """Read the folder's run.json, or return None if it is missing, damaged or not written by reelcap."""
    saved: dict[str, Any] = {"outputs": [], "sizes": {}, "checksums": {}, "start": {}}
    saved |= read_json(folder / RUN_FILE) or {}
    is_ours = has_fields(saved, name=str, stamp=str, captioners=list, outputs=list, start=dict)
    is_ours = is_ours and has_fields(saved, sizes=dict, checksums=dict)
    return saved if is_ours and all(isinstance(output, str) for output in saved["outputs"]) else None


def flags_of(folder: Path, work_dir: Path) -> list[str]:
    """The flags of the run that is published in a folder, if it says what they were."""
    flags = (read_run_file(folder) or {}).get("flags")
    return [*map(str, flags), "--work-dir", str(work_dir)] if flags and isinstance(flags, list) else []


def is_summary(path: Path) -> bool:
    saved = read_json(path) or {}
    return has_fields(saved, runs=dict) and saved.keys() <= {"runs", "cautions"}


class PublishedFolder:
    """A folder that a run is published in: runs/<name>/, or the top of the work folder."""

    def __init__(self, folder: Path, work_dir: Path) -> None:
        self.folder, self.work_dir = folder, work_dir

    @cached_property
    def run_file(self) -> dict[str, Any]:
        return read_run_file(self.folder) or {"captioners": [], "outputs": [], "sizes": {}, "checksums": {}}

    def model_files(self, captioner: str) -> list[str]:
        return [f"{MODELS}/{captioner}/{name}" for name in names_in(self.folder / MODELS / captioner)]

    def is_ours(self, name: str) -> bool:
        """Whether the file is as it was published: it matches run.json's checksum or a stage's output."""
        base, inner = self._split(name)
        path, pattern = base / inner, _source_pattern(name)
        if not (pattern and is_within(base, inner) and path.is_file()):
            return False
        originals = (found for found in self.work_dir.glob(pattern) if self._is_in_output(found))
        return has_checksum(path, self.run_file["checksums"].get(name, "")) or any(
            filecmp.cmp(path, original, shallow=False) for original in originals
        )

    def _is_in_output(self, path: Path) -> bool:
        subdirectory, output, *_ = path.relative_to(self.work_dir).parts
        return load_record(self.work_dir / subdirectory / output) is not None

    def _split(self, name: str) -> tuple[Path, str]:
        """Split a name into a base folder and a path in it. Only models/ itself may be a symlink."""
        if name.startswith(f"{MODELS}/"):
            return self.folder / MODELS, name.removeprefix(f"{MODELS}/")
        return self.folder, name

    def remove(self, names: Iterable[str]) -> None:
        """Remove the files that reelcap wrote, MODEL_FILE first so that no partial model looks complete."""
        for name in sorted(filter(self.is_ours, names), key=lambda name: not name.endswith(MODEL_FILE)):
            base, inner = self._split(name)
            remove_files(base, [inner])

    def check_no_conflicts(self, captioners: Iterable[str], has_summary: bool = False) -> None:
        """Raise an error if publishing would replace something that reelcap did not write."""
        if paths := list(self._conflicts(list(captioners), has_summary)):
            raise PipelineError(
                f"RunAll publishes its results under these names, and cannot tell that what is there now is "
                f"its own: {', '.join(map(str, paths))}. Move them away, or give another --work-dir."
            )

    def _conflicts(self, captioners: list[str], has_summary: bool) -> Iterator[Path]:
        folder = self.folder
        if folder != self.work_dir and (folder.is_symlink() or folder.is_file()):
            yield folder
            return
        if os.path.lexists(folder / RUN_FILE) and not read_run_file(folder):
            yield folder / RUN_FILE
        if has_summary and os.path.lexists(folder / SUMMARY_FILE) and not is_summary(folder / SUMMARY_FILE):
            yield folder / SUMMARY_FILE
        for name in (RESULTS_FILE, *REPORT_FILES, *(name + PREDICTIONS_SUFFIX for name in captioners)):
            if (
                os.path.lexists(folder / name)
                and name not in self.run_file["sizes"]
                and not self.is_ours(name)
            ):
                yield folder / name
        if os.path.lexists(folder / MODELS) and not (folder / MODELS).is_dir():
            yield folder / MODELS
        for captioner in captioners:
            model, names = folder / MODELS / captioner, self.model_files(captioner)
            links = [folder / name for name in names if (folder / name).is_dir()]
            visible = [name for name in names if "/." not in name]  # file managers add hidden files
            is_known = any(name in self.run_file["sizes"] or self.is_ours(name) for name in visible)
            if model.is_symlink() or model.is_file() or (visible and not is_known):
                yield model
            else:
                yield from links


def _source_pattern(name: str) -> str:
    """Return a glob for the stage outputs that a published file may be a copy of, or "" if there is none."""
    first, *rest = glob.escape(name).split("/", 2)
    if first == MODELS and len(rest) == 2:
        return f"trained/{rest[0]}-*/{rest[1]}"
    if not rest and name.endswith(PREDICTIONS_SUFFIX):
        return f"predictions/{first.removesuffix(PREDICTIONS_SUFFIX)}-*/{predictions_file()}"
    if name == RESULTS_FILE:
        return f"scores/*/{name}"
    return f"reports/*/{name}" if name in REPORT_FILES else ""
