"""Finding and removing the outputs that are no longer in use.

An output is in use if it belongs to a named run, to the top-level run, or to the latest or the last finished
invocation of a command on a data set. A file is removed only on proof that reelcap wrote it.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline import upgrades
from pipeline.cache.shards import LAST_COMMAND_FILE, MANIFEST_FILE, awaits_store, load_manifest, shards_in
from pipeline.evaluation.published import RUN_FILE, RunFolder, read_run_file
from pipeline.executors.config import JOBS
from pipeline.features.export_cache import exports_folder, is_outdated
from pipeline.retrieval.folders import INDEXES
from pipeline.retrieval.published import IndexFolder
from pipeline.runtime.errors import PipelineError
from pipeline.storage.checksums import CHECKSUMS_FILE
from pipeline.storage.locks import is_held, lock_of
from pipeline.storage.outputs import RECORD_FILE, TOKEN_FILE, load_record, output_files
from pipeline.storage.ownership import MARKER_FILE, is_marked, is_within, marked_name, names_in, remove_files
from pipeline.upkeep.command_log import CommandLog, read_command_logs
from pipeline.upkeep.status import check_work_dir, sizes_by_inode

# The subdirectories that hold stage outputs. Those of CaptionFiles are an end product, and so stay.
SUBDIRECTORIES = (
    *("demo", "corpus", "vocabulary", "triples", "weights", "decoding", "features", "shots"),
    *(
        "training",
        "trained",
        "predictions",
        "scores",
        "reports",
        "captions",
        "transcripts",
        "screen-text",
        INDEXES,
    ),
    upgrades.RETIRED_SUBDIRECTORY,
)
# Each scratch subdirectory, with a pattern for the files that reelcap writes there.
SCRATCH = {
    "previews": r"[0-9a-f-]+\.mp4|\..+\.tmp",
    "frames": r"[0-9a-f-]+\.npz|\..+\.tmp",
    JOBS: r"\w+-\d+\.log|key\.pem",
}
TEMPORARY_NAME = re.compile(r"\.(.+)\.[0-9a-f]{8}\.tmp")


@dataclass(frozen=True)
class UnusedFiles:
    folder: Path
    names: Sequence[str]  # The files in it that reelcap wrote, in the order of removal.

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in self.names if is_within(self.folder, name)]


def check_idle(work_dir: Path) -> None:
    if live := [log.command for log in read_command_logs(work_dir) if log.is_live]:
        raise PipelineError(f"{live[0]} is running in {work_dir}, so nothing is removed. Clean when it ends.")


def _folders_in(subdirectory: Path) -> list[Path]:
    return [path for path in sorted(subdirectory.glob("*")) if path.is_dir() and not path.is_symlink()]


def _output_name(folder: Path) -> str:
    """Return the output's name for a folder that is finished, partial or temporary."""
    return TEMPORARY_NAME.sub(r"\1", folder.name).removesuffix(".partial")


def _our_output_files(folder: Path) -> list[str]:
    """List reelcap's files in a stage's output, finished or not. A renamed copy belongs to the user."""
    marked = marked_name(folder)
    if marked == _output_name(folder) != folder.name:
        return sorted(names_in(folder), key=MARKER_FILE.__eq__)
    return output_files(folder) if marked == folder.name or upgrades.is_unmarked_output(folder) else []


def _our_cache_files(cache: Path) -> list[str]:
    if not re.fullmatch(r".+-[0-9a-f]{12}", cache.name):
        return []
    names = [
        f"{shard.name}/{name}"
        for shard in shards_in(cache)
        if (manifest := load_manifest(shard))
        for name in (*manifest.get("sizes", ()), CHECKSUMS_FILE, MANIFEST_FILE)
    ]
    return names and [*names, TOKEN_FILE, LAST_COMMAND_FILE, upgrades.RETIRED_CACHE_FILE]


def _scratch(work_dir: Path) -> Iterator[UnusedFiles]:
    for subdirectory, pattern in SCRATCH.items():
        for folder in filter(is_marked, _folders_in(work_dir / subdirectory)):
            yield UnusedFiles(folder, [*filter(re.compile(pattern).fullmatch, names_in(folder)), MARKER_FILE])


def _outdated_exports() -> Iterator[UnusedFiles]:
    """Exports are in the user's cache, which all work folders share. Any of them can be made again."""
    for folder in _folders_in(exports_folder()):
        if not is_held(lock_of(folder.with_name(_output_name(folder)))) and is_outdated(folder):
            yield UnusedFiles(folder, _our_output_files(folder))


def _newest_models(work_dir: Path) -> list[str]:
    """List each captioner's newest trained model."""
    models = [path.parent for path in work_dir.glob(f"trained/*/{RECORD_FILE}") if path.parent.suffix == ""]
    models.sort(key=lambda folder: (folder / RECORD_FILE).stat().st_mtime_ns)
    return [*{folder.name.rpartition("-")[0]: f"trained/{folder.name}" for folder in models}.values()]


def _in_use(work_dir: Path, command_logs: Sequence[CommandLog]) -> tuple[set[str], list[Path]]:
    """Return the outputs that are in use, and the folders of the runs that are not."""
    used = {stage["folder"] for log in command_logs for stage in log.stages.values() if "folder" in stage}
    if not all(command_log.is_finished for command_log in command_logs):
        used.update(_newest_models(work_dir))
    latest, old_runs = read_run_file(work_dir) or {}, []
    runs = {folder: read_run_file(folder) for folder in [*sorted(work_dir.glob("runs/*")), work_dir]}
    for folder, run in runs.items():
        if run is None:
            continue
        is_kept = run.get("named", True) or run["name"] == latest.get("name") or folder.is_symlink()
        if is_kept or used.issuperset(run["outputs"]):
            used.update(run["outputs"], [f"trained/{run['start'].get('model')}"])
        else:
            old_runs.append(folder)
    used.update(f"captions/{folder.name}" for folder in work_dir.glob("captions/[!.]*"))
    index = IndexFolder(work_dir)
    used.update(
        [index.manifest.get("output", ""), *(layer for f in index.folders for layer in f.layers.values())]
    )
    used.update(_details(work_dir, used, "weights", "text_encoder"))
    return used, old_runs


def _details(work_dir: Path, outputs: Iterable[str], *keys: str) -> set[str]:
    """Return the names that the outputs' records have under these keys, alone or in lists."""
    records = filter(None, (load_record(work_dir / output) for output in outputs))
    values = (record.details.get(key, []) for record in records for key in keys)
    return {name for value in values for name in (value if isinstance(value, list) else [value])}


def _current_logs(work_dir: Path) -> list[CommandLog]:
    """Return the command logs, but for those that indexed a folder which is no longer in the index."""
    indexed = {os.path.realpath(folder.dataset) for folder in IndexFolder(work_dir).folders}

    def is_current(log: CommandLog) -> bool:
        is_indexing = log.command == "IndexVideos" and log.is_finished
        return not is_indexing or os.path.realpath(log.dataset) in indexed

    return list(filter(is_current, read_command_logs(work_dir)))


def find_unused(work_dir: Path, keep_tokens: bool = False) -> list[UnusedFiles]:
    """`keep_tokens` spares the features that captions were made from, and that new captions could reuse."""
    check_work_dir(work_dir)
    check_idle(work_dir)
    command_logs = _current_logs(work_dir)
    used, old_runs = _in_use(work_dir, command_logs)
    found = []
    for run in (RunFolder(folder, work_dir) for folder in old_runs):
        if run.manifest["name"] == run.folder.name:
            found.append(UnusedFiles(run.folder, [*filter(run.is_ours, run.listed), RUN_FILE]))
    for folder in (folder for name in SUBDIRECTORIES for folder in _folders_in(work_dir / name)):
        if (
            TEMPORARY_NAME.fullmatch(folder.name)
            or f"{folder.parent.name}/{_output_name(folder)}" not in used
        ):
            found.append(UnusedFiles(folder, _our_output_files(folder)))
    found += [*_scratch(work_dir), *_outdated_exports()]
    # A command that has not finished has not yet recorded which shards it will read.
    if all(command_log.is_finished for command_log in command_logs):
        caches = _details(work_dir, used, "pool", "other_pools", *(["tokens"] if keep_tokens else []))
        for cache in _folders_in(work_dir / "shards"):
            if cache.name not in caches and not awaits_store(cache):
                found.append(UnusedFiles(cache, _our_cache_files(cache)))
    return [entry for entry in found if entry.names]


def bytes_freed(work_dir: Path, found: Sequence[UnusedFiles]) -> int:
    """Count the bytes that removal frees. A file with a hard link elsewhere frees none."""
    folders = {entry.folder for entry in found}
    others = [path for path in work_dir.glob("*/*") if path not in folders]
    kept = sizes_by_inode([*others, *filter(Path.is_file, work_dir.iterdir())])
    removed = sizes_by_inode(file for entry in found for file in entry.files)
    return sum(size for inode, size in removed.items() if inode not in kept)


def remove(work_dir: Path, found: Sequence[UnusedFiles]) -> None:
    check_idle(work_dir)  # A command may have started while the user was being asked.
    for entry in found:
        remove_files(entry.folder, entry.names)
        if (lock := lock_of(entry.folder)).is_file() and not lock.stat().st_size:
            lock.unlink(missing_ok=True)
