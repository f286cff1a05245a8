"""Where checkpoints come from: a local file or folder, a URL, or the Hugging Face hub."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import urlopen

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from tqdm import tqdm

from models.backbones.card import CARD_FILE, WEIGHTS_FILE, BackboneCard
from models.backbones.checkpoints import Checkpoint, read_tensors
from models.errors import ModelError

HUB_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
HUB_CONFIG = "config.json"
CHECKPOINT_SUFFIXES = (".safetensors", ".pth", ".pt", ".pyth", ".bin", ".ckpt", ".pickle", ".pkl", ".tar")
REFUSALS = (401, 403, 404)  # the hub answers 401 for a repository that does not exist
SILENCE_SECONDS = 15  # how long a server may say nothing


def read_checkpoint(source: str) -> Checkpoint:
    if _is_url(source):
        with TemporaryDirectory(prefix="reelcap-weights-") as folder:
            return Checkpoint(read_tensors(_download(source, Path(folder))))
    if _is_hub_name(source):
        return _read_hub(source)
    path = Path(source).expanduser()
    try:
        if path.is_dir():
            return _read_folder(path)
        if path.name == WEIGHTS_FILE and path.with_name(CARD_FILE).is_file():
            return _read_folder(path.parent)
        return Checkpoint(read_tensors(path))
    except OSError as error:
        raise ModelError(f"{path} cannot be read ({error.strerror}).") from error


def public_name(source: str) -> str:
    """The source as a card records it. Cards are passed on, so it has no local folder and no access token."""
    if _is_url(source):
        return re.sub(r"(?<=://)[^/?#]*@|[?#].*", "", source)
    return source if _is_hub_name(source) else Path(source).name


def _is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def _is_hub_name(source: str) -> bool:
    shaped_like_one = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) is not None
    return shaped_like_one and not source.endswith(CHECKPOINT_SUFFIXES) and not Path(source).exists()


def _read_folder(folder: Path) -> Checkpoint:
    """A copy of a hub repository, or a folder that was fetched before."""
    if (folder / CARD_FILE).is_file():
        try:
            card = BackboneCard.load(folder)
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{folder / CARD_FILE} is damaged ({error}).") from error
        return Checkpoint(read_tensors(folder / WEIGHTS_FILE), card=card)
    for name in HUB_WEIGHTS:
        if (folder / name).is_file():
            return Checkpoint(read_tensors(folder / name), _read_config(folder / HUB_CONFIG))
    raise ModelError(f"{folder} is a folder with no {' or '.join(HUB_WEIGHTS)}; name the file itself.")


def _read_config(file: Path | None) -> dict[str, Any]:
    if file is None or not file.is_file():
        return {}
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ModelError(f"{file} is not a JSON object.") from error


def _download(url: str, folder: Path) -> Path:
    file = folder / (PurePosixPath(public_name(url)).name.strip(".") or "download")
    try:
        with urlopen(url, timeout=SILENCE_SECONDS) as response, file.open("wb") as stream:
            size = int(response.headers.get("Content-Length", 0))
            with tqdm(desc=file.name, total=size, unit="B", unit_scale=True, disable=None) as bar:
                while chunk := response.read(1 << 20):
                    bar.update(stream.write(chunk))
    except (OSError, HTTPException, ValueError) as error:
        raise ModelError(f"the download failed ({error}).") from error
    if file.stat().st_size < size:
        raise ModelError(f"the download broke off after {file.stat().st_size} of {size} bytes.")
    return file


def _read_hub(repository: str) -> Checkpoint:
    with _silenced("huggingface_hub", "httpx", "httpx2"):
        offline = not _hub_answers(repository)
        for name in HUB_WEIGHTS:
            if file := _hub_file(repository, name, offline):
                config = _read_config(_hub_file(repository, HUB_CONFIG, offline))
                return Checkpoint(read_tensors(file), config)
    if offline:
        raise ModelError("the Hugging Face hub cannot be reached, and its local cache has no copy.")
    raise ModelError(f"the hub repository has no {' or '.join(HUB_WEIGHTS)}.")


def _hub_answers(repository: str) -> bool:
    """Ask once. Left to itself, the hub's client retries for minutes before it gives up."""
    try:
        get_hf_file_metadata(hf_hub_url(repository, HUB_CONFIG), timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:
        return _status(error) in REFUSALS
    return True


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _hub_file(repository: str, name: str, offline: bool) -> Path | None:
    """The file in the hub's local cache, or None if there is none of that name."""
    try:
        return Path(hf_hub_download(repository, name, local_files_only=offline))
    except Exception as error:  # the HTTP library, and so its errors, differ between versions of the client
        not_cached = isinstance(error, LocalEntryNotFoundError)
        if isinstance(error, EntryNotFoundError) and (offline or not not_cached):
            return None
        status = _status(error) or _status(error.__cause__)
        if status in REFUSALS:
            raise ModelError(f"there is no such file, nor an open hub repository (HTTP {status}).") from error
        raise ModelError(f"the download from the hub failed ({status or type(error).__name__}).") from error


@contextmanager
def _silenced(*names: str) -> Iterator[None]:
    levels = {logging.getLogger(name): logging.getLogger(name).level for name in names}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
