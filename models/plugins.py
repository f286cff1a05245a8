"""Plug-ins: captioners, backbones and data formats from outside reelcap.

`load` imports a `module:Class`, so it is only for what the user has typed. A name that was read from a
model's folder goes to `find`, which knows only what has been loaded and the installed entry points.
"""

import ast
import hashlib
import importlib
import re
import sys
import traceback
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from models.errors import ModelError

TARGET = re.compile(r"\w+(\.\w+)*:\w+")
SHORT_NAME = re.compile(r"[a-z][a-z0-9_-]{0,39}")
OUR_PACKAGES = ("data", "models", "pipeline", "tasks")


@dataclass(frozen=True)
class Plugin:
    kind: str  # This is "captioner", "backbone" or "format".
    name: str  # This short name is used in folders and settings.
    target: str  # This has the form "module:Class".
    root: Path  # The module is imported from this folder.
    source: str  # This is a digest of the source code.

    @property
    def value(self) -> Any:
        module, _, name = self.target.partition(":")
        return getattr(importlib.import_module(module), name)


_loaded: dict[tuple[str, str], Plugin] = {}  # The keys are (kind, short name).
_imported_sources: dict[str, str] = {}  # This maps a module to the digest of the code that this process runs.


def loaded(kind: str = "") -> list[Plugin]:
    return [plugin for plugin in _loaded.values() if kind in ("", plugin.kind)]


@cache
def installed(kind: str) -> dict[str, str]:
    """Return the targets of the `reelcap.<kind>s` entry points by name, without importing them."""
    return {entry.name: entry.value for entry in entry_points(group=f"reelcap.{kind}s")}


def find(kind: str, name: str) -> Plugin | None:
    """Return the plug-in with this short name, if it has been loaded or is installed."""
    if (kind, name) not in _loaded and name in installed(kind):
        return load(kind, installed(kind)[name], name)
    return _loaded.get((kind, name))


def load(kind: str, target: str, name: str = "", taken: Container[str] = ()) -> Plugin:
    """Import `module:Class` from the installed packages or the current folder, and register it."""
    if not TARGET.fullmatch(target):
        raise ModelError(f"'{target}' names no {kind}. Write it as module:Class, with no path and no .py.")
    module, _, attribute = target.partition(":")
    try:
        root, source = _import(module)
    except ModelError:
        raise
    except Exception as error:  # The user's code may raise anything.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f" in {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise ModelError(
            f"The {kind} {target} cannot be imported{place}: {type(error).__name__}: {error}. Correct that, "
            "and run in the folder that holds the module or install it."
        ) from error
    if (value := getattr(sys.modules[module], attribute, None)) is None:
        raise ModelError(f"{sys.modules[module].__file__} has no '{attribute}'. Check the name in {target}.")
    name = name or _short_name(value, attribute)
    if not (isinstance(name, str) and SHORT_NAME.fullmatch(name)):
        raise ModelError(f"{target} cannot be named {name!r}. Use up to 40 of a-z, 0-9 and dashes.")
    if name in taken:
        raise ModelError(f"{target} is named '{name}', which is taken. Give it another `name`.")
    _loaded[kind, name] = Plugin(kind, name, target, root, source)
    return _loaded[kind, name]


def load_again(plugins: Iterable[Plugin]) -> None:
    """Load on a worker the plug-ins that the driver has, and refuse any whose source differs here."""
    for plugin in plugins:
        _add_to_path(plugin.root)
        is_loaded = _loaded.get((plugin.kind, plugin.name)) == plugin
        if not is_loaded and load(plugin.kind, plugin.target, plugin.name).source != plugin.source:
            raise ModelError(f"{plugin.target} was edited after the command began. Run it again.")


def _short_name(value: Any, attribute: str) -> Any:
    """Return the name that the class itself declares, or else derive one: my-captioner for MyCaptioner."""
    declared = getattr(value, "__dict__", {})
    default = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", attribute).lower()
    return declared.get("name") or getattr(declared.get("spec"), "name", default)


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # It goes last, so that its data/ or models/ cannot shadow ours.
    importlib.invalidate_caches()


def _import(module: str) -> tuple[Path, str]:
    """Import the module, again if its source has changed. Return its root folder and its source's digest."""
    _add_to_path(Path.cwd())
    module_spec = None if module in sys.modules else find_spec(module)
    origin = module_spec.origin if module_spec else getattr(sys.modules.get(module), "__file__", None)
    if not (origin and origin.endswith(".py")):
        raise ModelError(
            f"There is no source file of the module '{module}'. Run in the folder that holds it, or "
            "install it."
        )
    file = Path(origin).absolute()
    root = file.parents[module.count(".") + (file.name == "__init__.py")]
    sources = _sources(module, file, root)
    digest = hashlib.sha256(repr(sorted(sources.values())).encode()).hexdigest()[:12]
    if _imported_sources.setdefault(module, digest) != digest and module != "__main__":
        for stale in sources:
            sys.modules.pop(stale, None)
        _imported_sources[module] = digest
    importlib.import_module(module)
    return root, _imported_sources[module]


def _sources(module: str, file: Path, root: Path) -> dict[str, bytes]:
    """Return, by name, the source of a module and of all that it imports from its own package or folder."""
    is_installed = root.name in ("site-packages", "dist-packages")
    pending, sources = [(module, file)], {}
    while pending:
        name, path = pending.pop()
        sources[name] = path.read_bytes().replace(b"\r\n", b"\n")
        for other in _imports(name, path, sources[name]):
            top, stem = other.partition(".")[0], root.joinpath(*other.split("."))
            is_foreign = top in OUR_PACKAGES or (is_installed and top != module.partition(".")[0])
            files = (stem / "__init__.py", stem.with_name(f"{stem.name}.py"))
            if not (is_foreign or other in sources):
                pending += [(other, candidate) for candidate in files if candidate.is_file()][:1]
    return sources


def _imports(module: str, file: Path, source: bytes) -> Iterator[str]:
    """Yield the names of the modules that this one may import, including its parent package."""
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    yield from filter(None, [module.rpartition(".")[0]])
    for node in ast.walk(ast.parse(source, file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and TARGET.fullmatch(node.value):
            yield node.value.partition(":")[0]  # A Spec's `network` names a module in a string.
