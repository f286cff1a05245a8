"""Downloads a checkpoint from the Hugging Face hub, falling back to its local cache during an outage."""

import errno
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
)

from models.backbones.retries import BUSY, http_status, with_retries
from models.errors import ModelError

HUB_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
HUB_CONFIG = "config.json"
SHARD_INDEX = "model.safetensors.index.json"  # It lists a large model's weight files.
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
CHAT_TEMPLATE_FILES = ("chat_template.json", "chat_template.jinja")  # These are optional.
REFUSALS = (401, 403, 404)  # The hub answers 401 for a repository that does not exist.
LOG_IN = "log in with `hf auth login` or set HF_TOKEN"

log = logging.getLogger("reelcap")


def download_from_hub(repository: str) -> Path:
    """Download weights and their config.json into snapshots/<commit>/, and return the weights file."""
    with _silenced():
        outage = _outage(repository)
        for name in HUB_WEIGHTS:
            # Only a request by branch makes the cache record the commit to use offline.
            if weights := _file(repository, name, "main", offline=bool(outage)):
                _file(repository, HUB_CONFIG, weights.parent.name, offline=bool(outage))
                return weights
    raise _missing_error(outage, f"has no {' or '.join(HUB_WEIGHTS)}")


def download_repository(repository: str, also: Sequence[str] = ()) -> Path:
    """Download a model's configuration, tokenizer, weights and any of `also`, and return their folder."""
    with _silenced():
        outage = _outage(repository)
        config = _file(repository, HUB_CONFIG, "main", offline=bool(outage))
        if config:
            fetch = partial(_file, repository, revision=config.parent.name, offline=bool(outage))
            is_single_file = (config.parent / HUB_WEIGHTS[0]).exists()
            weights = weight_files(None if is_single_file else fetch(SHARD_INDEX))
            if not outage:
                _announce(repository, [name for name in weights if not (config.parent / name).exists()])
            for name in (*CHAT_TEMPLATE_FILES, *also):
                fetch(name)
            if all(map(fetch, [*TOKENIZER_FILES, *weights])):
                return config.parent
    raise _missing_error(outage, f"lacks one of {', '.join([HUB_CONFIG, HUB_WEIGHTS[0], *TOKENIZER_FILES])}")


def _announce(repository: str, names: list[str]) -> None:
    with suppress(Exception):  # The download will meet the same error, and explain it.
        if size := sum(get_hf_file_metadata(hf_hub_url(repository, name)).size or 0 for name in names):
            log.warning(
                "%s is not on this machine yet. Downloading its %.1f GB to %s.",
                *(repository, size / 1e9, constants.HF_HUB_CACHE),
            )


def weight_files(index: Path | None) -> list[str]:
    """Return the names of the safetensors files that an index lists, or else the single file's name."""
    if not (index and index.is_file()):
        return [HUB_WEIGHTS[0]]
    try:
        return sorted({Path(name).name for name in json.loads(index.read_bytes())["weight_map"].values()})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{index} is not an index of weight files.") from error


def _missing_error(outage: str, cause: str) -> ModelError:
    if outage:
        return ModelError(f"the Hugging Face hub {outage}, and its local cache has no copy. Try again later.")
    return ModelError(f"that hub repository {cause}.")


def _outage(repository: str) -> str:
    """Return why the hub is unusable, or "". Without this check its client retries for minutes."""
    url = hf_hub_url(repository, HUB_CONFIG)
    try:
        with_retries(lambda: get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT))
    except Exception as error:
        if (status := http_status(error)) in BUSY:
            return f"is busy (HTTP {status})"
        return "" if status in REFUSALS else "cannot be reached"
    return ""


def _file(repository: str, name: str, revision: str, offline: bool) -> Path | None:
    """Download a file to the hub's local cache and return its path, or None if there is no such file."""
    try:
        return Path(
            with_retries(
                lambda: hf_hub_download(repository, name, revision=revision, local_files_only=offline)
            )
        )
    except Exception as error:  # The error types vary with the client's version.
        not_cached = isinstance(error, LocalEntryNotFoundError)
        if isinstance(error, EntryNotFoundError) and (offline or not not_cached):
            return None
        if http_status(error) == 404 and not isinstance(error, RepositoryNotFoundError):
            return None  # A mirror does not say whether the file or the repository is missing.
        raise ModelError(_explanation(error, repository)) from error


def _explanation(error: Exception, repository: str) -> str:
    status = http_status(error)
    page = f"https://huggingface.co/{repository}"
    if isinstance(error, GatedRepoError):
        return f"the model is gated (HTTP {status}). Accept its terms at {page}, then {LOG_IN}."
    if status in REFUSALS:
        absent = f"there is no such file, nor an open hub repository (HTTP {status})."
        advice = f"If it is gated or private, accept any terms at {page}, then {LOG_IN}."
        return absent if status == 404 else f"{absent} {advice}"
    if status in BUSY:
        return f"the Hugging Face hub is busy (HTTP {status}). Try again later."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES):
        return (
            f"the hub's cache, {constants.HF_HUB_CACHE}, cannot be written ({error.strerror}). "
            "Fix that, or set HF_HUB_CACHE to another folder."
        )
    return f"the download from the hub failed ({status or type(error).__name__})."


@contextmanager
def _silenced() -> Iterator[None]:
    """Silence the hub's client, whose failures are reported as one ModelError."""
    levels = {
        logger: logger.level for logger in map(logging.getLogger, ("huggingface_hub", "httpx", "httpx2"))
    }
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
