"""The user's cache, which all work folders and commands share. Anything in it can be made again."""

import os
from pathlib import Path


def user_cache(name: str) -> Path:
    """Return the folder for one kind of file, which the variable REELCAP_<NAME> moves."""
    default = os.path.expanduser(f"~/.cache/reelcap/{name}")  # noqa: PTH111 (it never raises)
    return Path(os.environ.get(f"REELCAP_{name.upper()}") or default)
