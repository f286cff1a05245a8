"""New content keys for the files that reelcap 0.1 decoded wrongly, so that only their features are stale.

Files are examined only in a work folder that has shards from that release, and each only once.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pipeline.corpus.user_files import DIGESTS
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.process import DecoderProcess
from pipeline.runtime.progress import progress
from pipeline.storage.files import read_json, write_json
from pipeline.storage.outputs import load_record

CORRECTED_FILE = ".decoding-2"  # in a cache of shards that was begun since
NOTES_FILE = "misread.json"
SUFFIX = "+2"


def with_corrections(
    digests: Mapping[str, str], root: Path, work_dir: Path, examine: bool = True
) -> dict[str, str]:
    """Takes and returns the media files' digests by their names. "" is that of a file not yet hashed."""
    path = work_dir / DIGESTS / NOTES_FILE
    misread = read_json(path) or {}
    earlier = {own.name for own in work_dir.glob("shards/[!.]*/") if not (own / CORRECTED_FILE).exists()}
    unknown = (
        {own: name for name, own in digests.items() if own not in misread} if earlier and examine else {}
    )
    if unknown:
        details = [record.details for own in work_dir.glob("features/[!.]*") if (record := load_record(own))]
        recipes = [own["recipe"] for own in details if own.get("pool") in earlier]
        by_decord = any(recipe["decoder"] == "decord" for recipe in recipes)
        with_sound = any("sound" in recipe["sampling"] for recipe in recipes)
        with DecoderProcess() as decoder:
            for own, name in progress(unknown.items(), "Checking earlier features", "file"):
                try:
                    misread[own] = decoder.was_misread(root / name, by_decord, with_sound)
                except DecodeError as error:
                    if not error.transient:
                        misread[own] = False
        with suppress(OSError):  # a read-only work folder can still be found done
            path.parent.mkdir(exist_ok=True)
            write_json(path, (read_json(path) or {}) | misread, indent=None)
    return {name: own + SUFFIX * bool(misread.get(own)) for name, own in digests.items()}
