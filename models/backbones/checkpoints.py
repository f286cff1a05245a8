"""Reads third-party checkpoints safely, and checks their keys strictly against a network."""

import re
import warnings
from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from safetensors.torch import load_file
from torch import Tensor

from models.backbones.card import BackboneCard
from models.backbones.legacy_format import MAGIC, load_legacy
from models.errors import ModelError
from models.tensors import Tensors

# Training scripts put the weights under these keys, beside the epoch and the optimiser's state.
NESTING_KEYS = ("state_dict", "model_state", "model_state_dict", "model")
# DataParallel and torch.compile add these parts to names.
WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")
LIGHTNING_NAMES = ("model", "net", "network", "backbone")  # Lightning modules call their network these.
# Training scripts save their settings and scores as objects from these modules.
SETTINGS_MODULES = (
    "argparse",
    "types",
    "numpy",
    "pathlib",
    "omegaconf",
    "typing",
    "collections",
    "builtins",
    "lightning",
    "lightning_fabric",
    "pytorch_lightning",
)
KEYS_SHOWN = 5


@dataclass(frozen=True)
class Checkpoint:
    tensors: Tensors = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)  # This is a hub repository's config.json.
    card: BackboneCard | None = None  # Only a backbone that was fetched before has a card.
    revision: str = ""  # This is a hub repository's commit.
    folder: Path | None = None  # This folder holds the whole repository or the fetched backbone.


class Unread:
    """Takes the place of a saved setting, so that its own class is never called."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


class UnreadMapping:
    """Takes the place of a saved dictionary subclass, since PyTorch sets items only on a plain one."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


def read_tensors(file: Path) -> Tensors:
    """Return the named tensors of a safetensors or PyTorch file of any suffix. No code in it is run."""
    saved = _load(file)
    is_lightning = isinstance(saved, Mapping) and "pytorch-lightning_version" in saved
    for key in NESTING_KEYS:
        if isinstance(saved, Mapping) and isinstance(saved.get(key), Mapping):
            saved = saved[key]
    entries = saved.items() if isinstance(saved, Mapping) else ()
    tensors = {WRAPPERS.sub("", str(key)): value for key, value in entries if isinstance(value, Tensor)}
    if not tensors:
        raise ModelError(f"{file.name} holds no named tensors.")
    return _network_of_module(tensors) if is_lightning else tensors


def _network_of_module(tensors: Tensors) -> Tensors:
    """Take the network out of a Lightning module, which may hold a loss or a head beside it."""
    parts = Counter(key.partition(".")[0] for key in tensors)
    [(name, _)] = parts.most_common(1)
    if len(parts) > 1 and name not in LIGHTNING_NAMES:  # The module itself is the network.
        return tensors
    prefix = f"{name}."
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def _placeholders(file: Path) -> list[Any]:
    names = torch.serialization.get_unsafe_globals_in_checkpoint(file) if is_zipfile(file) else []
    return [
        (UnreadMapping if name.endswith(("dict", "Dict")) else Unread, name)
        for name in names
        if name.partition(".")[0] in SETTINGS_MODULES
    ]


def _load(file: Path) -> object:
    with file.open("rb") as stream:
        start = stream.read(64)
    if not start:
        raise ModelError(f"{file.name} is empty.")
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise ModelError(f"{file.name} is a web page, not a checkpoint; download the file with a browser.")
    if start.startswith(b"version https://git-lfs"):
        raise ModelError(f"{file.name} is a Git LFS pointer; `git lfs pull` fetches the file itself.")
    try:
        if start[8:9] == b"{":  # A safetensors file starts with 8 bytes of length and a JSON header.
            return load_file(file)
        with warnings.catch_warnings(action="ignore"), file.open("rb") as stream:
            if start.startswith(MAGIC):
                return load_legacy(stream)
            with torch.serialization.safe_globals(_placeholders(file)):
                return torch.load(stream, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise nearly any error.
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            raise ModelError(
                f"{file.name} holds a pickled {refused[1]}, and loading that could run code; "
                "save the state dict alone."
            ) from error
        raise ModelError(f"{file.name} is cut short, or is not a safetensors or PyTorch file.") from error


def rename_keys(tensors: Tensors, rules: Mapping[str, str]) -> Tensors:
    """Apply each regular expression and its replacement to every key, in order."""
    renamed = {}
    for key, tensor in tensors.items():
        for pattern, replacement in rules.items():
            key = re.sub(pattern, replacement, key)
        renamed[key] = tensor
    return renamed


def join_keys(tensors: Tensors, parts: Sequence[str], name: str) -> Tensors:
    """Concatenate layers that a checkpoint stores separately, such as attention's query, key and value."""
    joined = dict(tensors)
    for first in tensors:
        keys = [first.replace(f".{parts[0]}.", f".{part}.") for part in parts]
        if f".{parts[0]}." in first and all(key in tensors for key in keys):
            joined[first.replace(f".{parts[0]}.", f".{name}.")] = torch.cat([joined.pop(key) for key in keys])
    return joined


def without_counters(tensors: Mapping[str, Tensor]) -> Tensors:
    """Drop batch norm's step counters, which inference ignores and older checkpoints lack."""
    return {key: tensor for key, tensor in tensors.items() if not key.endswith("num_batches_tracked")}


def differences(found: Tensors, expected: Tensors) -> str:
    """Describe the keys in which a checkpoint differs from a network. Return "" if it fits."""
    shared = [key for key in expected if key in found]
    faults = {
        "missing": [key for key in expected if key not in found],
        "unexpected": [key for key in found if key not in expected],
        "of another shape": [
            f"{key} is {tuple(found[key].shape)} for {tuple(expected[key].shape)}"
            for key in shared
            if found[key].shape != expected[key].shape
        ],
    }
    return "; ".join(
        f"{len(keys)} {fault} ({', '.join(keys[:KEYS_SHOWN])}{', ...' if len(keys) > KEYS_SHOWN else ''})"
        for fault, keys in faults.items()
        if keys
    )
