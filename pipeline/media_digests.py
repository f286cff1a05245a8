"""A digest of each media file's bytes, by which its features are found again wherever it is moved."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.executors.base import Call, Lost
from pipeline.executors.choice import Site
from pipeline.executors.local import InProcess
from pipeline.files import file_digest, read_json, write_json
from pipeline.progress import counter

DIGESTS_FILE = "media-digests.json"
FILES_A_CALL = 256
BYTES_FOR_WORKERS = 50e9  # less is read here sooner than jobs would start
SAVE_SECONDS = 120


def digest_files(root: Path, names: Sequence[str]) -> dict[str, str]:
    try:
        return {name: file_digest(root / name)[:32] for name in names}
    except OSError as error:
        raise PipelineError(
            f"{error.filename or root} cannot be read: {(error.strerror or str(error)).lower()}. "
            "Put that right and run again."
        ) from error


def digest_media(root: Path, stats: Mapping[str, str], site: Site) -> dict[str, str]:
    """`stats` are each file's size and time of change. Only a file that is new or was touched is read."""
    cache_file = site.work_dir / DIGESTS_FILE
    cache = (read_json(cache_file) or {}).get("digests", {})
    names = {media: f"{stat}:{media}" for media, stat in stats.items()}
    unread = [media for media in stats if names[media] not in cache]
    is_much = sum(int(stats[media].partition(":")[0]) for media in unread) > BYTES_FOR_WORKERS
    saved_at = time.monotonic()
    try:
        with (
            site.open("decode", many=True) if is_much else InProcess() as executor,
            counter("Reading media", "file", len(unread)) as bar,
        ):
            for start in range(0, len(unread), FILES_A_CALL):
                executor.submit(Call("decode", digest_files, (root, unread[start : start + FILES_A_CALL])))
            for call, result in executor.results():
                digests = call.run() if isinstance(result, Lost) else result
                cache |= {names[media]: digest for media, digest in digests.items()}
                bar.update(len(digests))
                if time.monotonic() - saved_at > SAVE_SECONDS:
                    write_json(cache_file, {"digests": cache}, indent=None)
                    saved_at = time.monotonic()
    finally:
        write_json(cache_file, {"digests": cache}, indent=None)
    return {media: cache[name] for media, name in names.items()}
