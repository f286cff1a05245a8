"""Names and opens the export of a language half, which needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from models.backbones.card import BackboneCard
from models.captioners.spec import WEIGHTS_FILE
from pipeline.features.export_cache import CachedExport
from pipeline.runtime.onnx import open_session
from pipeline.runtime.processes import cores
from pipeline.storage.files import file_digest

LAYERS_FILE, OUTPUT_FILE, EMBEDDINGS_FILE = "layers.onnx", "output.onnx", "embeddings.npy"
MAX_THREADS = 8  # A step has too little work for more.


@dataclass(frozen=True)
class ExportedLanguage:
    layers: Any  # This and the output layer are ONNX Runtime sessions.
    output: Any
    embeddings: np.ndarray
    context: int
    has_adapter: bool


def language_export(backbone: Path, adapter: Path | None) -> CachedExport:
    """`adapter` is the folder of the model or the phase whose adapter is merged into the weights."""
    card = BackboneCard.load(backbone)
    inputs = {"language": card.language, "adapter": adapter and file_digest(adapter / WEIGHTS_FILE)}
    return CachedExport(f"{card.name}-language", inputs)


def read_language(folder: Path, details: Mapping[str, Any]) -> ExportedLanguage:
    threads = min(cores(), MAX_THREADS)
    layers, output = (open_session(folder / name, threads) for name in (LAYERS_FILE, OUTPUT_FILE))
    return ExportedLanguage(layers, output, np.load(folder / EMBEDDINGS_FILE, mmap_mode="r"), **details)
