"""Publishing a run: its results and models under runs/<name>/, and at the top of the work folder."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.evaluation.published import (
    MODELS,
    PREDICTIONS_SUFFIX,
    RUN_FILE,
    SUMMARY_FILE,
    RunFolder,
    is_summary,
    read_run_file,
)
from pipeline.evaluation.score_table import TABLE_FILES
from pipeline.storage.files import digest, file_sizes, write_json
from pipeline.storage.locks import locked
from pipeline.storage.outputs import RECORD_FILE, TOKEN_FILE, read_record
from pipeline.storage.ownership import MARKER_FILE, keep_as_backup
from pipeline.storage.publishing import Publication, refuse_to_replace
from pipeline.trained.folder import MODEL_FILE, has_same_network

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class FinishedRun:
    """A run whose stages are all done."""

    name: str
    description: dict[str, Any]  # The data set, the resolved settings and the outputs that it is made of.
    output_hash: str  # It changes when any of those outputs does.
    models: Mapping[str, Path]
    files: Mapping[str, Path] = field(default_factory=dict)  # The results and the report, by published name.
    predictions: Mapping[str, Path] = field(default_factory=dict)
    on_top: bool = True  # Whether it also goes to the top of the work folder. Of a sweep, only the last does.
    mean_tables: Path | None = None  # At the top, this output's tables replace those of the single run.

    @property
    def captioners(self) -> list[str]:
        """A captioner of clips has predictions but no model, and a run with no scores has only models."""
        return list(self.predictions or self.models)

    def publication(self, folder: RunFolder) -> Publication:
        sources = {
            f"{MODELS}/{captioner}/{name}": model / name
            for captioner, model in self.models.items()
            for name in sorted(file_sizes(model), key=MODEL_FILE.__eq__)  # It marks the model as complete.
            if name not in (RECORD_FILE, TOKEN_FILE, MARKER_FILE)
        }
        sources |= self.files
        sources |= {name + PREDICTIONS_SUFFIX: path for name, path in self.predictions.items()}
        description = {"name": self.name, "captioners": self.captioners, **self.description}
        if self.mean_tables and folder.folder == folder.work_dir:
            sources |= {name: self.mean_tables / name for name in TABLE_FILES}
            tables = self.mean_tables.relative_to(folder.work_dir).as_posix()
            description["outputs"] = [*description["outputs"], tables]
        return Publication(digest(self.name, self.output_hash, description["outputs"]), sources, description)


def keeps_full_model(is_trial: bool, folder: Path) -> bool:
    """Return whether a run has to leave this folder alone, since a trial never replaces a full model."""
    return is_trial and RunFolder(folder, folder).has_full_model


def _folders_to_update(run: FinishedRun, work_dir: Path) -> list[RunFolder]:
    is_trial = bool(run.description.get("limit") or run.description.get("folds"))
    folders = [RunFolder(work_dir / "runs" / run.name, work_dir)]
    if run.on_top and not keeps_full_model(is_trial, work_dir):
        folders.append(RunFolder(work_dir, work_dir))
    return [folder for folder in folders if not folder.has(run.publication(folder))]


def is_published(run: FinishedRun, work_dir: Path) -> bool:
    return not _folders_to_update(run, work_dir)


def publish_run(run: FinishedRun, work_dir: Path) -> None:
    with locked(work_dir / "runs" / "publishing"):
        for folder in _folders_to_update(run, work_dir):
            refuse_to_replace(folder.conflicts(run.captioners))
        _rename_earlier_run(run, work_dir / "runs" / run.name)
        for folder in _folders_to_update(run, work_dir):
            if is_summary(folder.folder / SUMMARY_FILE):
                (folder.folder / SUMMARY_FILE).unlink()
            old_models = [name for captioner in run.models for name in folder.model_files(captioner)]
            folder.publish(run.publication(folder), obsolete=old_models)


def _rename_earlier_run(run: FinishedRun, folder: Path) -> None:
    """Rename an earlier run that has the same name but different scores or, if it has none, models."""
    earlier = read_run_file(folder)
    if not (earlier and earlier["stamp"]):
        return
    subdirectory = "scores/" if earlier.get("scored", True) else "trained/"
    results = {output for output in earlier["outputs"] if output.startswith(subdirectory)}
    if not results.issubset(run.description["outputs"]):
        kept = keep_as_backup(folder)
        write_json(kept / RUN_FILE, {**earlier, "name": kept.name})
        log.warning("A different run had the name '%s'. It is kept as '%s'.", run.name, kept.name)


def resolve_start(model: Path, work_dir: Path, command: str) -> Path:
    """Resolve --init-from from a published model, which publishing may replace, to its copy in trained/.

    If the same `command` published that model, return the model that it started from then. That way the
    command is complete once it has run, and does not train on its own result.
    """
    model, run_folder = model.resolve(), model.resolve().parent.parent
    is_ours = model.parent.name == MODELS and work_dir.resolve() in (run_folder, run_folder.parent.parent)
    saved = read_run_file(run_folder) if is_ours else None
    if saved is None:
        return model
    if saved["start"].get("command") == command:
        start = work_dir / "trained" / Path(str(saved["start"].get("model"))).name
        if read_record(start):
            log.info("This command made %s, so it starts from %s, as it did then.", model, start)
            return start
    for output in (work_dir / output for output in saved["outputs"] if output.startswith("trained/")):
        if has_same_network(model, output):
            return output
    return model
