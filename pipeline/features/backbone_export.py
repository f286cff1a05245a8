"""Names and opens a backbone's export, which needs no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from models.backbones.registry import find_backbone
from pipeline.features.export_cache import CachedExport
from pipeline.features.recipes import Recipe
from pipeline.features.weights import hash_weights
from pipeline.runtime.onnx import open_session

ENGINE_FILE = "network.onnx"


def backbone_export(recipe: Recipe, precision: str, engine: str, cache: Path | None = None) -> CachedExport:
    card, plugin = recipe.card, find_backbone(recipe.card.name).plugin
    inputs = {
        "card": hash_weights(card),
        "plugin": plugin and plugin.source,
        "shape": recipe.view.shape[1:],
        "merging": recipe.stream.merging,
        "precision": precision,
        "is_forced": is_forced(precision, engine),
    }
    return CachedExport(f"{card.name}-{precision}", inputs, cache)


def is_forced(precision: str, engine: str) -> bool:
    """Return whether a backbone is exported even if PyTorch usually runs its kind faster."""
    return precision == "int8" or engine == "onnx"


def read_backbone(folder: Path, details: Mapping[str, Any]) -> Any:
    """Return the export's ONNX Runtime session."""
    return open_session(folder / ENGINE_FILE)
