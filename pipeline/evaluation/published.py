"""A folder that a run is published in: runs/<name>/, or the top of the work folder."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pipeline.evaluation.results import REPORT_FILES, RESULTS_FILE
from pipeline.storage.files import has_fields, read_json
from pipeline.storage.ownership import names_in
from pipeline.storage.publishing import PublishedFolder
from pipeline.trained.folder import MODEL_FILE
from pipeline.trained.metadata import predictions_file

RUN_FILE = "run.json"
SUMMARY_FILE = "summary.json"  # It summarises the sweep that the top-level run belongs to.
MODELS = "models"
PREDICTIONS_SUFFIX = ".predictions.json"


class RunFolder(PublishedFolder):
    manifest_name = RUN_FILE

    def is_valid(self, manifest: dict[str, Any]) -> bool:
        outputs = manifest.setdefault("outputs", [])
        manifest.setdefault("start", {})
        has_all = has_fields(manifest, name=str, captioners=list, outputs=list, start=dict)
        return super().is_valid(manifest) and has_all and all(isinstance(name, str) for name in outputs)

    def source_pattern(self, name: str) -> str:
        first, *rest = glob.escape(name).split("/", 2)
        if first == MODELS and len(rest) == 2:
            return f"trained/{rest[0]}-*/{rest[1]}"
        if not rest and name.endswith(PREDICTIONS_SUFFIX):
            return f"predictions/{first.removesuffix(PREDICTIONS_SUFFIX)}-*/{predictions_file()}"
        if name == RESULTS_FILE:
            return f"scores/*/{name}"
        return f"reports/*/{name}" if name in REPORT_FILES else ""

    @property
    def has_full_model(self) -> bool:
        """Whether it holds a model that was trained on a whole data set, with no --limit or --folds."""
        is_trial = self.manifest.get("limit") or self.manifest.get("folds")
        return not is_trial and any(self.folder.glob(f"{MODELS}/*/{MODEL_FILE}"))

    def model_files(self, captioner: str) -> list[str]:
        """List the files of a published model, MODEL_FILE first."""
        names = sorted(names_in(self.folder / MODELS / captioner), key=MODEL_FILE.__ne__)
        return [f"{MODELS}/{captioner}/{name}" for name in names]

    def conflicts(self, captioners: Iterable[str], has_summary: bool = False) -> Iterator[Path]:
        """Yield the user's files and folders that a run of these captioners would replace."""
        folder = self.folder
        if folder != self.work_dir and (folder.is_symlink() or folder.is_file()):
            yield folder
            return
        if os.path.lexists(self.manifest_path) and not self.manifest:
            yield self.manifest_path
        if has_summary and os.path.lexists(folder / SUMMARY_FILE) and not is_summary(folder / SUMMARY_FILE):
            yield folder / SUMMARY_FILE
        yield from self.foreign_files([RESULTS_FILE, *REPORT_FILES])
        if os.path.lexists(folder / MODELS) and not (folder / MODELS).is_dir():
            yield folder / MODELS
        for captioner in captioners:
            yield from self.foreign_files([captioner + PREDICTIONS_SUFFIX])
            model, names = folder / MODELS / captioner, self.model_files(captioner)
            visible = [name for name in names if "/." not in name]  # File managers add hidden files.
            is_known = any(name in self.listed or self.is_ours(name) for name in visible)
            if model.is_symlink() or model.is_file() or (visible and not is_known):
                yield model
            else:  # A folder among the names is a symbolic link, which publishing must not write through.
                yield from (folder / name for name in names if (folder / name).is_dir())


def read_run_file(folder: Path) -> dict[str, Any] | None:
    """Read the folder's run.json, or return None if it is missing, damaged or not written by reelcap."""
    return RunFolder(folder, folder).manifest or None


def flags_of(folder: Path, work_dir: Path) -> list[str]:
    """Return the flags that make the published run again, or none if its run.json does not have them."""
    flags = (read_run_file(folder) or {}).get("flags")
    return [*map(str, flags), "--work-dir", str(work_dir)] if flags and isinstance(flags, list) else []


def is_summary(path: Path) -> bool:
    summary = read_json(path) or {}
    return has_fields(summary, runs=dict) and summary.keys() <= {"runs", "cautions"}
