"""The work of each stage, as plain functions.

`data` and `models` are names that a user's own project often has too, and Python looks beside the
script first. So importing this package makes sure that both names mean reelcap's.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path

_ROOT = Path(__file__).resolve().parent.parent


def _claim(name: str) -> None:
    found, ours = find_spec(name), PathFinder.find_spec(name, [str(_ROOT)])
    if not (found and ours and ours.origin and ours.loader):
        return
    if found.origin and Path(found.origin).resolve() == Path(ours.origin).resolve():
        return
    if found.origin is None and name not in sys.modules:
        # A mere folder. It yields to an installed package, and an editable install should fare no worse.
        sys.modules[name] = module_from_spec(ours)
        ours.loader.exec_module(sys.modules[name])
        return
    theirs = next(iter(found.submodule_search_locations or []), found.origin)
    raise ImportError(
        f"{theirs} shadows reelcap's own '{name}' package, which is {_ROOT / name}. Rename it, or run "
        "`python -P` so that Python does not look beside your script, or use the `reelcap` command.",
        name=name,
    )


_claim("data")
_claim("models")
