"""Reads a checkpoint from a local file or folder, a URL, or the Hugging Face hub."""

import errno
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import urlopen

from tqdm import tqdm

from models.backbones.card import CARD_FILE, WEIGHTS_FILE, BackboneCard
from models.backbones.checkpoints import Checkpoint, read_tensors
from models.backbones.hub import (
    HUB_CONFIG,
    HUB_WEIGHTS,
    SHARD_INDEX,
    download_from_hub,
    download_repository,
    weight_files,
)
from models.backbones.retries import with_retries
from models.errors import ModelError

CHECKPOINT_SUFFIXES = (".safetensors", ".pth", ".pt", ".pyth", ".bin", ".ckpt", ".pickle", ".pkl", ".tar")
TIMEOUT_SECONDS = 15


def read_checkpoint(source: str) -> Checkpoint:
    if _is_url(source):
        with TemporaryDirectory(prefix="reelcap-weights-") as folder:
            return Checkpoint(read_tensors(_download(source, Path(folder))))
    if _is_hub_name(source):
        file = download_from_hub(source)
        return Checkpoint(
            read_tensors(file), read_config(file.with_name(HUB_CONFIG)), revision=file.parent.name
        )
    path = Path(source).expanduser()
    try:
        if path.is_dir():
            return _read_folder(path)
        if path.name == WEIGHTS_FILE and path.with_name(CARD_FILE).is_file():
            return _read_folder(path.parent)
        return Checkpoint(read_tensors(path))
    except OSError as error:
        raise ModelError(f"{path} cannot be read ({error.strerror}).") from error


def repository_folder(source: str, also: Sequence[str] = ()) -> Path:
    """Return a source's folder, after downloading it if it is a hub name. `also` names optional files."""
    return download_repository(source, also) if _is_hub_name(source) else Path(source).expanduser()


def read_repository(source: str) -> Checkpoint:
    """Read a model that `transformers` saved, by hub name or folder, or a fetched backbone."""
    folder = repository_folder(source)
    try:
        if (folder / CARD_FILE).is_file():
            return replace(_read_folder(folder), folder=folder)
        if not (folder / HUB_CONFIG).is_file():
            raise ModelError(f"it is neither a hub name nor a folder that holds {HUB_CONFIG}.")
        shards = (read_tensors(folder / name) for name in weight_files(folder / SHARD_INDEX))
        tensors = {key: tensor for shard in shards for key, tensor in shard.items()}
    except OSError as error:
        raise ModelError(f"{error.filename} cannot be read ({error.strerror}).") from error
    revision = folder.name if _is_hub_name(source) else ""
    return Checkpoint(tensors, read_config(folder / HUB_CONFIG), revision=revision, folder=folder)


def public_name(source: str) -> str:
    """Return the source without local folders or access tokens, since the card that records it is shared."""
    if _is_url(source):
        return re.sub(r"(?<=://)[^/?#]*@|[?#].*", "", source)
    return source if _is_hub_name(source) else Path(source).name


def _is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def _is_hub_name(source: str) -> bool:
    has_hub_shape = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) is not None
    return has_hub_shape and not source.endswith(CHECKPOINT_SUFFIXES) and not Path(source).exists()


def _read_folder(folder: Path) -> Checkpoint:
    """Read a copy of a hub repository, or a backbone folder that was fetched before."""
    if (folder / CARD_FILE).is_file():
        card = BackboneCard.load(folder)
        return Checkpoint(read_tensors(card.checked_weights(folder)), card=card, revision=card.revision)
    for name in HUB_WEIGHTS:
        if (folder / name).is_file():
            return Checkpoint(read_tensors(folder / name), read_config(folder / HUB_CONFIG))
    raise ModelError(f"{folder} is a folder with no {' or '.join(HUB_WEIGHTS)}; name the file itself.")


def read_config(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ModelError(f"{file} is not a JSON object.") from error


def _download(url: str, folder: Path) -> Path:
    file = folder / (PurePosixPath(public_name(url)).name.strip(".") or "download")
    try:
        response = with_retries(lambda: urlopen(url, timeout=TIMEOUT_SECONDS))
        with response, file.open("wb") as stream:
            size = int(response.headers.get("Content-Length", 0))
            with tqdm(desc=file.name, total=size, unit="B", unit_scale=True, disable=None) as bar:
                while chunk := response.read(1 << 20):
                    bar.update(stream.write(chunk))
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise ModelError(
                f"{folder.parent} is full. Free space, or set TMPDIR to another disk."
            ) from error
        raise ModelError(f"the download failed ({error}).") from error
    if file.stat().st_size < size:
        raise ModelError(f"the download broke off after {file.stat().st_size} of {size} bytes.")
    return file
