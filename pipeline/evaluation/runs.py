"""Publishing a run: its results and models under runs/<name>/, and at the top of the work folder."""

import logging
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline.evaluation.published import (
    MODELS,
    PREDICTIONS_SUFFIX,
    RUN_FILE,
    SUMMARY_FILE,
    PublishedFolder,
    is_summary,
    read_run_file,
)
from pipeline.evaluation.score_table import TABLE_FILES
from pipeline.storage.files import (
    digest,
    file_digest,
    file_sizes,
    flush_file,
    has_files,
    link_or_copy,
    replacing,
    sweep,
    write_json,
)
from pipeline.storage.locks import locked
from pipeline.storage.outputs import RECORD_FILE, TOKEN_FILE, read_record
from pipeline.storage.ownership import MARKER_FILE, set_aside
from pipeline.trained.folder import MODEL_FILE, has_same_network

log = logging.getLogger("reelcap")


def publish_folders(name: str, on_top: bool, work_dir: Path) -> list[Path]:
    """List the folders to publish a run in. A run with no name yet will get a new folder, left out here."""
    return [work_dir / "runs" / name] * bool(name) + [work_dir] * on_top


@dataclass(frozen=True)
class Run:
    """A run to publish."""

    name: str
    description: dict[str, Any]  # the data set, the resolved settings and the outputs that it is made of
    output_hash: str  # changes when any of those does
    files: Mapping[str, Path]  # the results and the report, by published name
    models: Mapping[str, Path]
    predictions: Mapping[str, Path]
    on_top: bool = True  # also publish at the top of the work folder; in a sweep, only the last run does
    tables: Path | None = None  # an output whose tables of means stand at the top in place of the run's own

    def as_published_in(self, folder: Path, work_dir: Path) -> "Run":
        if folder != work_dir or not self.tables:
            return self
        outputs = [*self.description["outputs"], self.tables.relative_to(work_dir).as_posix()]
        return replace(
            self,
            description={**self.description, "outputs": outputs},
            output_hash=digest(self.output_hash, self.tables.name),
            files={**self.files, **{name: self.tables / name for name in TABLE_FILES}},
        )

    @cached_property
    def sources(self) -> dict[str, Path]:
        """Every file to publish, by name. MODEL_FILE marks a model as complete, so it is its last file."""
        models = {
            f"{MODELS}/{captioner}/{name}": model / name
            for captioner, model in self.models.items()
            for name in sorted(file_sizes(model), key=MODEL_FILE.__eq__)
            if name not in (RECORD_FILE, TOKEN_FILE, MARKER_FILE)
        }
        predictions = {name + PREDICTIONS_SUFFIX: path for name, path in self.predictions.items()}
        return {**models, **self.files, **predictions}

    @cached_property
    def checksums(self) -> dict[str, str]:
        return {name: file_digest(source) for name, source in self.sources.items()}


def _is_published_in(folder: Path, run: Run) -> bool:
    saved = read_run_file(folder)
    is_same = saved is not None and (saved["name"], saved["stamp"]) == (run.name, run.output_hash)
    return bool(saved and is_same and saved["sizes"] and has_files(folder, saved["sizes"]))


def _left_to_publish(run: Run, work_dir: Path) -> dict[Path, Run]:
    forms = {
        own: run.as_published_in(own, work_dir) for own in publish_folders(run.name, run.on_top, work_dir)
    }
    return {folder: form for folder, form in forms.items() if not _is_published_in(folder, form)}


def is_published(run: Run, work_dir: Path) -> bool:
    return not _left_to_publish(run, work_dir)


def publish(run: Run, work_dir: Path) -> None:
    with locked(work_dir / "runs" / "publishing"):
        # An identical command may have published the run while this one waited for the lock.
        folders = _left_to_publish(run, work_dir)
        for folder in folders:
            PublishedFolder(folder, work_dir).check_no_conflicts(run.models)
        _rename_earlier_run(run, work_dir / "runs" / run.name)
        for folder, form in folders.items():
            _publish_in(PublishedFolder(folder, work_dir), form)


def _rename_earlier_run(run: Run, folder: Path) -> None:
    """Rename an earlier run that has the same name but different scores or, if it has none, models."""
    earlier = read_run_file(folder)
    if not (earlier and earlier["stamp"]):
        return
    kind = "scores/" if earlier.get("scored", True) else "trained/"
    results = {output for output in earlier["outputs"] if output.startswith(kind)}
    if not results.issubset(run.description["outputs"]):
        kept = set_aside(folder)
        write_json(kept / RUN_FILE, {**earlier, "name": kept.name})
        log.warning("A different run had the name '%s'. It is kept as '%s'.", run.name, kept.name)


def _publish_in(published: PublishedFolder, run: Run) -> None:
    folder, earlier = published.folder, published.run_file
    sizes = {name: source.stat().st_size for name, source in run.sources.items()}
    folder.mkdir(parents=True, exist_ok=True)
    # Until the end, run.json marks the run as unfinished and lists the old files that are yet to be removed.
    unfinished = {"name": run.name, "stamp": "", "captioners": list(run.models)}
    unfinished["flags"] = run.description.get("flags", [])
    write_json(
        folder / RUN_FILE,
        {**unfinished, "sizes": earlier["sizes"] | sizes, "checksums": earlier["checksums"]},
    )
    if is_summary(folder / SUMMARY_FILE):
        (folder / SUMMARY_FILE).unlink()
    model_files = (name for captioner in run.models for name in published.model_files(captioner))
    published.remove({*earlier["sizes"], *sizes, *model_files})

    for name, source in run.sources.items():
        target = folder / name
        if os.path.lexists(target):
            log.warning("%s was changed after it was published. It is kept as %s.", target, set_aside(target))
        target.parent.mkdir(parents=True, exist_ok=True)
        sweep(target.parent, target.name)
        with replacing(target) as temporary:
            # Users edit the other files, which must not change a stage's output.
            (link_or_copy if source.suffix == ".safetensors" else shutil.copyfile)(source, temporary)
            flush_file(temporary)
    finished = {**unfinished, "stamp": run.output_hash, **run.description}
    write_json(folder / RUN_FILE, {**finished, "sizes": sizes, "checksums": run.checksums})


def lasting_start(model: Path, work_dir: Path, command: str) -> Path:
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
