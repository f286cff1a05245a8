"""Detecting that one of our captioners was edited after training. Only a plug-in's code is fingerprinted."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from models.captioners.spec import Spec
from pipeline.corpus.user_files import DIGESTS
from pipeline.storage.files import digest, read_json, write_json

# The specs are left out, since the settings that they hold are in the fingerprints.
IMPORTED = re.compile(r"^from (models\.captioners\.(?!registry|\w*spec)\w+) import", re.MULTILINE)


@cache
def _source(module: str) -> str:
    """Return a module's source as this process first read it, which is the code that the process runs."""
    found = find_spec(module)
    return Path(found.origin).read_text(encoding="utf-8") if found and found.origin else ""


def code_digest(spec: Spec) -> str:
    """Return a digest of the captioner's file, its members' files, and the shared files that those import."""
    specs = [spec, *(member.spec for member in spec.members().values())]
    modules = [part.network.partition(":")[0] for part in specs if not part.plugin]
    for module in modules:
        modules += set(IMPORTED.findall(_source(module))) - set(modules)
    return digest({module: _source(module) for module in modules})


def code_details(spec: Spec) -> dict[str, str]:
    """Return what a stage's record keeps of the code that made it."""
    return {"source": code_digest(spec), "version": version("reelcap")}


def is_edited(spec: Spec, details: Mapping[str, Any], work_dir: Path) -> bool:
    """Return whether the code differs from that in a record's details by more than an upgrade of reelcap."""
    now = code_details(spec)
    if details.get("version") == now["version"]:
        return details.get("source") != now["source"]
    # Another version made the record, so an edit is a change since this version first met the work folder.
    path = work_dir / DIGESTS / f"code-{now['version']}.json"
    first = read_json(path) or {}
    key = digest(spec.network, [member.spec.network for member in spec.members().values()])
    if key not in first:
        with suppress(OSError):  # A read-only work folder can still be found done.
            path.parent.mkdir(exist_ok=True)
            write_json(path, {**first, key: now["source"]})
    return first.get(key, now["source"]) != now["source"]
