"""The status of a work folder: which stages are done, running, failed or still to do."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pipeline.cache.shards import load_manifest, shards_in
from pipeline.evaluation.tables import format_table
from pipeline.runtime.errors import PipelineError
from pipeline.storage.outputs import draft_of, load_record, read_record
from pipeline.trained.metadata import checkpoints_in
from pipeline.upkeep.command_log import COMMAND_LOGS, CommandLog, read_command_logs
from pipeline.upkeep.index_status import format_index_status, index_status


def check_work_dir(work_dir: Path) -> None:
    if not any((work_dir / name).is_dir() for name in (COMMAND_LOGS, "corpus")):
        raise PipelineError(f"{work_dir} is not a work folder: nothing was run in it. Check --work-dir.")


def sizes_by_inode(paths: Iterable[Path]) -> dict[tuple[int, int], int]:
    """Map each inode under the paths to its size, so that hard links count once."""
    files = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    sizes = {}
    for file in files:
        try:
            if file.is_file():
                stat = file.stat()
                sizes[stat.st_dev, stat.st_ino] = stat.st_size
        except FileNotFoundError:  # A live run renamed it.
            continue
    return sizes


def size_of(*paths: Path) -> int:
    return sum(sizes_by_inode(paths).values())


def format_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.{int(unit == 'GB')}f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def _stage_status(work_dir: Path, command_log: CommandLog, stage: dict[str, str]) -> dict[str, Any]:
    state, note, size = stage["state"], stage.get("error", ""), 0
    folder = stage.get("folder", "")
    if state == "done":
        record = read_record(work_dir / folder)
        state, note = ("done", record.summary) if record else ("left", "its output is gone or damaged")
        size = sum(record.sizes.values()) if record else 0
    elif state == "running":
        state = "running" if command_log.is_live else "interrupted"
        for newest in checkpoints_in(draft_of(work_dir / folder))[:1]:
            epochs, _, step = newest.stem.removeprefix("epoch-").partition("_")
            note = f"batch {int(step)} of epoch {int(epochs) + 1}" if step else f"epoch {int(epochs)}"
            note += " is saved"
    return {"stage": stage["title"], "state": state, "bytes": size, "note": note}


def _cache_status(folder: Path) -> dict[str, Any]:
    manifests = [manifest for shard in shards_in(folder) if (manifest := load_manifest(shard))]
    counts = {
        name: sum(len(manifest[key]) for manifest in manifests)
        for name, key in (("items", "keys"), ("failed", "failures"))
    }
    return {"name": folder.name, "shards": len(manifests), **counts, "bytes": size_of(folder)}


def _tokens_status(work_dir: Path, caches: list[dict[str, Any]]) -> dict[str, int]:
    """Measure the features that only captioning has read, which `reelcap clean` frees."""
    records = [
        *filter(None, map(load_record, [*work_dir.glob("captions/[!.]*"), *work_dir.glob("features/[!.]*")]))
    ]
    names = {name for record in records for name in record.details.get("tokens", ())}
    names -= {record.details.get("pool") for record in records}
    tokens = [cache for cache in caches if cache["name"] in names]
    return {
        "bytes": sum(cache["bytes"] for cache in tokens),
        "items": max((c["items"] for c in tokens), default=0),
    }


def work_status(work_dir: Path) -> dict[str, Any]:
    """Describe the latest command, any others that are running, the feature caches and the runs."""
    check_work_dir(work_dir)
    command_logs = read_command_logs(work_dir)
    commands = [
        {
            "command": command_log.command,
            "dataset": command_log.dataset,
            "started": time.strftime("%Y-%m-%d %H:%M", time.localtime(command_log.started)),
            "running": command_log.is_live,
            "stages": [_stage_status(work_dir, command_log, stage) for stage in command_log.stages.values()],
        }
        for command_log in command_logs
        if command_log.is_live or command_log is command_logs[-1]
    ]
    return {
        "commands": commands,
        "shards": (
            caches := [_cache_status(folder) for folder in sorted((work_dir / "shards").glob("[!.]*"))]
        ),
        "tokens": _tokens_status(work_dir, caches),
        "index": index_status(work_dir),
        "runs": sorted(folder.name for folder in (work_dir / "runs").glob("[!.]*")),
        "frames_bytes": size_of(work_dir / "frames"),
        "bytes": size_of(work_dir),
    }


def format_status(status: dict[str, Any]) -> str:
    lines = []
    for command in status["commands"]:
        now = ", running now" if command["running"] else ""
        dataset = command["dataset"] or "the demo"
        lines.append(f"{command['command']} on {dataset}, from {command['started']}{now}")
        rows = [
            [
                f"  {stage['state']:11} {stage['stage']}",
                format_bytes(stage["bytes"]) if stage["bytes"] else "",
                stage["note"].partition("\n")[0],
            ]
            for stage in command["stages"]
        ]
        lines += format_table(rows, ends_in_text=True).splitlines()
    rows = []
    for cache in status["shards"]:
        counts = f"{cache['items']:,} items in {cache['shards']:,} shards"
        failed = f", {cache['failed']:,} failed" if cache["failed"] else ""
        rows.append([f"  {cache['name']}", format_bytes(cache["bytes"]), counts + failed])
    if rows:
        lines += ["Shards", format_table(rows, ends_in_text=True)]
    if (tokens := status["tokens"])["items"]:
        total, each = format_bytes(tokens["bytes"]), format_bytes(tokens["bytes"] / tokens["items"])
        lines.append(f"The captioner's tokens: {total}, or {each} a shot. `reelcap clean` frees them.")
    lines += format_index_status(status["index"])
    lines.append(f"Runs: {', '.join(status['runs']) or 'none'}")
    total, frames = format_bytes(status["bytes"]), format_bytes(status["frames_bytes"])
    lines.append(f"On disk: {total}, of which decoded frames {frames}")
    return "\n".join(lines)
