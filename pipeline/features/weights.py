"""The FetchWeights stage, and the checks on weights that need no download."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from models.backbones.card import BackboneCard
from models.backbones.registry import BUILT_IN, RANDOM_WEIGHTS, find_backbone
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome

log = logging.getLogger("reelcap")


def check_obtainable(sources: Mapping[str, str]) -> None:
    """Refuse weights that cannot be obtained. `sources` has the user's source, or "", for each backbone."""
    specs = [find_backbone(name) for name, source in sources.items() if not source]
    missing = [spec for spec in specs if spec.needs_weights]
    lines = "".join(f"\n  {spec.name}: {spec.where}" for spec in missing)
    if manual := [spec.name for spec in missing if not spec.weights]:
        raise PipelineError(
            f"This run lacks these weights:{lines}\nThose of {', '.join(manual)} do not download by "
            f"themselves. Supply them, and any others that you have, as in --set weights.{manual[0]}=PATH."
        )
    if any("://" in spec.weights for spec in missing):
        log.info("These weights will be downloaded, unless weights.<name> gives a file:%s", lines)


def is_downloaded(source: str) -> bool:
    """Return whether the weights need no network: they are random, a local file, or in the hub's cache."""
    if source in ("", RANDOM_WEIGHTS, BUILT_IN) or Path(source).is_absolute():
        return True
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # The source is not a hub name.
        return isinstance(try_to_load_from_cache(source, "model.safetensors"), str)
    return False


def hash_weights(card: BackboneCard) -> str:
    """Return a hash that is equal for equal weights, wherever they came from."""
    return digest({**asdict(card), "revision": "", "weights": card.weights == RANDOM_WEIGHTS})


def fetch_weights(backbone: str, source: str, folder: Path) -> Outcome:
    from models.backbones.weights import fetch_backbone

    card = fetch_backbone(backbone, source, folder)
    return Outcome(card.weights or "none needed", {"weights": card.weights}, {"weights": hash_weights(card)})
