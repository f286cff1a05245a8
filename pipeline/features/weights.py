"""The FetchWeights stage, and what can be said of weights before any are fetched."""

import hashlib
import json
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from models.backbones.card import CARD_FILE, BackboneCard
from models.backbones.registry import BUILT_IN, RANDOM_WEIGHTS, find_backbone
from pipeline.features.fingerprints import fingerprint_fields
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome

log = logging.getLogger("reelcap")


def size_and_time_hash(path: Path) -> str:
    """What the first releases knew a user's file or folder by."""
    files = sorted(file for file in path.iterdir() if file.is_file()) if path.is_dir() else [path]
    return digest([(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files])


def card_digest(folder: Path) -> str:
    """The digest that a fetched backbone's card would have as a file, without provenance or unused fields."""
    try:
        card = BackboneCard.load(folder)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise PipelineError(
            f"{folder / CARD_FILE} is damaged, or from a newer reelcap ({error}). Copy the whole folder "
            "again, or upgrade reelcap."
        ) from error
    return hashlib.sha256(json.dumps(fingerprint_fields(card), indent=2).encode()).hexdigest()


def check_obtainable(sources: Mapping[str, str]) -> None:
    """Refuse weights that cannot be had. `sources` has the user's source, or "", for each backbone."""
    specs = [find_backbone(name) for name, source in sources.items() if not source]
    lacking = [spec for spec in specs if spec.needs_weights]
    lines = "".join(f"\n  {spec.name}: {spec.where}" for spec in lacking)
    if by_hand := [spec.name for spec in lacking if not spec.weights]:
        raise PipelineError(
            f"This run lacks these weights:{lines}\nThose of {', '.join(by_hand)} do not download by "
            f"themselves. Supply them, and any others that you have, as in --set weights.{by_hand[0]}=PATH."
        )
    if any("://" in spec.weights for spec in lacking):
        log.info("These weights will be downloaded, unless weights.<name> gives a file:%s", lines)


def is_downloaded(source: str) -> bool:
    """Whether weights can be had with no network: they are random, a local file, or in the hub's cache."""
    if source in ("", RANDOM_WEIGHTS, BUILT_IN) or Path(source).is_absolute():
        return True
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        return False
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # the hub allows no such name
        return isinstance(try_to_load_from_cache(source, "model.safetensors"), str)
    return False


def hash_weights(card: BackboneCard) -> str:
    """A hash that is equal for equal weights, wherever they came from."""
    return digest({**fingerprint_fields(card), "weights": card.weights == RANDOM_WEIGHTS})


def fetch_weights(backbone: str, source: str, folder: Path) -> Outcome:
    from models.backbones.weights import fetch_backbone

    card = fetch_backbone(backbone, source, folder)
    return Outcome(card.weights or "none needed", {"weights": card.weights}, {"weights": hash_weights(card)})
