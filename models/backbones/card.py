"""The card that describes a fetched backbone. Reading it does not import torch."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from models.errors import ModelError, stage_command

FORMAT_VERSION = 1
CARD_FILE = "backbone.json"
WEIGHTS_FILE = "weights.safetensors"
CONFIG_FILE, LANGUAGE_FOLDER = "config.json", "language"  # Only a vision-language model has these.
HOW_TO_FIX = (
    f"If it is in a work folder, run {stage_command('FetchWeights --rerun')}, and "
    "then repeat your command. If it is in a copy of a model or backbone, copy that again. If it is in a "
    "cache, delete that model's folder."
)


@dataclass(frozen=True)
class Preprocessing:
    """How the weights expect their pixels. Decoding resizes and crops; the network does the rest."""

    resize: int | tuple[int, int]  # This is the short side, or the height and width.
    crop: tuple[int, int]
    interpolation: str  # It is "bilinear", "bicubic" or "lanczos".
    mean: tuple[float, float, float]  # The scale is 0 to 255, in the network's channel order.
    std: tuple[float, float, float]
    bgr: bool = False
    clip_frames: int = 1
    clip_stride: int = 1  # This is the stride in training. 0 spreads the frames over the whole video.


@dataclass(frozen=True)
class BackboneCard:
    name: str
    weights: str  # The source is a hub name, a URL, a file's name, or "random".
    weights_sha256: str
    preprocessing: Preprocessing
    revision: str = ""  # This is the hub repository's commit, if the weights came from the hub.
    plugin: str = ""  # This is the digest of a plug-in's source code.
    language: str = ""  # This is the digest of a vision-language model's configuration and language half.

    def save(self, folder: Path) -> None:
        (folder / CARD_FILE).write_text(
            json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2), encoding="utf-8"
        )

    @classmethod
    def load(cls, folder: Path) -> "BackboneCard":
        file = folder / CARD_FILE
        try:
            saved = json.loads(file.read_bytes(), object_hook=_with_tuples)
            _check_fields(saved, CARD_CHECKS)
            if (version := saved.pop("format_version", 1)) > FORMAT_VERSION:
                raise ModelError(
                    f"{file} has format version {version}, and this reelcap reads up to {FORMAT_VERSION}. "
                    "Upgrade reelcap to open it."
                )
            _check_fields(saved["preprocessing"], PREPROCESSING_CHECKS)
            return cls(**{**saved, "preprocessing": Preprocessing(**saved["preprocessing"])})
        except OSError as error:
            raise ModelError(f"{file} cannot be read ({error.strerror}). {HOW_TO_FIX}") from error
        except (ValueError, KeyError, TypeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ModelError(f"{file} is damaged, or from a newer reelcap ({cause}). {HOW_TO_FIX}") from error

    def checked_weights(self, folder: Path) -> Path:
        """Return the folder's weights file, after checking it against the card's SHA-256."""
        file = folder / WEIGHTS_FILE
        with _reading(file):
            actual = weights_digest(folder)
        if actual != self.weights_sha256:
            raise ModelError(f"{file} is damaged: its SHA-256 is not the one in {CARD_FILE}. {HOW_TO_FIX}")
        return file

    def check_language(self, folder: Path) -> None:
        """Check a vision-language model's configuration and language half against the card's digest."""
        with _reading(folder / LANGUAGE_FOLDER):
            actual = language_digest(folder)
        if actual != self.language:
            raise ModelError(f"A file in {folder / LANGUAGE_FOLDER} is missing or damaged. {HOW_TO_FIX}")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Explain an OSError. `path` is named if the error names no file."""
    try:
        yield
    except OSError as error:
        cause = f"{error.filename or path} cannot be read ({error.strerror})."
        raise ModelError(f"{cause} {HOW_TO_FIX}") from error


def _sha256(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def weights_digest(folder: Path) -> str:
    return _sha256(folder / WEIGHTS_FILE).hex()


def language_digest(folder: Path) -> str:
    files = [folder / CONFIG_FILE, *sorted((folder / LANGUAGE_FOLDER).glob("[!.]*"))]
    return hashlib.sha256(b"".join(map(_sha256, files))).hexdigest()


def _with_tuples(saved: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in saved.items()}


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _is_size(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and all(map(_is_count, value))


def _is_per_channel(value: object) -> bool:
    """Return whether the value has a number for each channel, or one number for all."""
    if not isinstance(value, tuple) or len(value) not in (1, 3):
        return False
    return all(type(number) in (int, float) and math.isfinite(number) for number in value)


Checks = dict[str, Callable[[Any], bool]]
CARD_CHECKS: Checks = {
    **dict.fromkeys(("name", "weights", "weights_sha256", "revision", "plugin", "language"), _is_text),
    "format_version": _is_count,
    "preprocessing": lambda value: isinstance(value, dict),
}
PREPROCESSING_CHECKS: Checks = {
    "resize": lambda value: _is_count(value) or _is_size(value),
    "crop": _is_size,
    "interpolation": lambda value: value in ("bilinear", "bicubic", "lanczos"),
    "mean": _is_per_channel,
    "std": lambda value: _is_per_channel(value) and 0 not in value,
    "bgr": lambda value: isinstance(value, bool),
    "clip_frames": _is_count,
    "clip_stride": lambda value: type(value) is int and value >= 0,
}


def _check_fields(saved: object, checks: Checks) -> None:
    """Check the fields' values. The dataclass reports missing and unknown fields."""
    if not isinstance(saved, dict):
        raise ValueError("a JSON object was expected")
    for name, is_valid in checks.items():
        if name in saved and not is_valid(saved[name]):
            raise ValueError(f"its {name} cannot be {json.dumps(saved[name])}")
