"""Named tensors in safetensors files, with a format version and notes in their metadata."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from models.errors import ModelError, stage_command

FORMAT_VERSION = 1

Tensors = dict[str, Tensor]


class DamagedTensors(ModelError):
    """A safetensors file cannot be parsed, or fails its checksum."""


def _checksum(tensors: Mapping[str, Tensor], notes: str) -> str:
    checksum = hashlib.sha256(notes.encode())
    for name, tensor in sorted(tensors.items()):
        checksum.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        checksum.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return checksum.hexdigest()


def serialise(tensors: Mapping[str, Tensor], with_checksum: bool = False, **notes: Any) -> bytes:
    """Return a safetensors file's bytes. Checkpoints use `with_checksum`, as no SHA256SUMS lists them."""
    # The tensors are copied because safetensors refuses ones that share memory, as tied weights do.
    tensors = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    # All notes go under one key, because safetensors writes several keys in an order that varies by run.
    metadata = {"reelcap": json.dumps({"format_version": FORMAT_VERSION, **notes})}
    if with_checksum:
        metadata["sha256"] = _checksum(tensors, metadata["reelcap"])
    return save(tensors, metadata)


def load_tensors(path: Path, newest: int = FORMAT_VERSION) -> tuple[Tensors, dict[str, Any]]:
    """Return the tensors and notes of a file whose format version is at most `newest`."""
    advice = f"Copy the whole folder again, or run {stage_command('Train --rerun')}."
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        notes = json.loads(text := metadata.get("reelcap", "{}"))
    except (FileNotFoundError, SafetensorError, ValueError) as error:
        raise DamagedTensors(f"{path} is missing or damaged ({error}). {advice}") from error
    if (version := notes.pop("format_version", FORMAT_VERSION)) > newest:
        raise ModelError(
            f"{path} has format version {version}, and this reelcap reads up to {newest}. "
            "Upgrade reelcap to open it."
        )
    if "sha256" in metadata and metadata["sha256"] != _checksum(tensors, text):
        raise DamagedTensors(f"{path} is damaged: it fails its checksum. {advice}")
    return tensors, notes
