"""Chooses the engine that runs a backbone. Timing never decides, so that results can be repeated.

Exports are kept in the user's cache. Opening a cached export neither builds the backbone nor imports timm.
"""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from models.backbones.network import Backbone, load_backbone
from models.backbones.registry import find_backbone
from pipeline.features.engines import Engine, EngineOptions, TorchEngine
from pipeline.features.onnx_engine import OnnxEngine
from pipeline.features.onnx_export import ENGINE_FILE, ExportError, write_export
from pipeline.features.recipes import VERSION, Recipe, folder_name
from pipeline.features.weights import hash_weights
from pipeline.runtime.devices import move_to_device
from pipeline.runtime.errors import PipelineError
from pipeline.storage.checksums import damaged_files
from pipeline.storage.files import digest
from pipeline.storage.locks import locked
from pipeline.storage.outputs import Draft, Record, read_record
from pipeline.storage.user_cache import user_cache

LIBRARIES = ("reelcap", "torch", "timm", "onnxscript", "onnxruntime")
# For each precision that is asked for, these exports are tried in order.
ONNX_PRECISIONS = {"int8": ("int8", "float32"), "float32": ("float32",)}
MOVE_THE_CACHE = "Set the variable REELCAP_ENGINES to another folder."

Load = Callable[[Path], Backbone]

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class Export:
    recipe: Recipe
    precision: str
    is_forced: bool  # A forced export is made even if the backbone is faster in PyTorch.

    @property
    def made_from(self) -> dict[str, Any]:
        plugin = find_backbone(self.recipe.card.name).plugin
        return {
            "card": hash_weights(self.recipe.card),
            "plugin": plugin and plugin.source,
            "shape": self.recipe.view.shape[1:],
            "precision": self.precision,
            "is_forced": self.is_forced,
            "versions": [VERSION, *map(version, LIBRARIES)],
        }

    def engine(self, exports: Path, load: Load) -> OnnxEngine | None:
        """Open the export in `exports`, making it if necessary. Return None if it should not be used."""
        card, weights = self.recipe.card, self.recipe.weights
        folder = exports / f"{folder_name(card.name)}-{self.precision}-{digest(self.made_from)}"
        # An export never reads the weights, so damage to them would otherwise go unnoticed on this machine.
        with ThreadPoolExecutor(1) as thread:
            check = thread.submit(card.checked_weights, weights)
            if not (record := _intact_record(folder)):
                if not (self.is_forced or load(weights).network.is_faster_in_onnx):
                    return None
                try:
                    record = self._write(folder, load)
                except ExportError as error:
                    self._warn(f"it does not export ({error}). The next run tries again, unless engine=torch")
                    return None
            engine = OnnxEngine(card.name, folder / ENGINE_FILE) if ENGINE_FILE in record.sizes else None
        check.result()
        if not engine:
            self._warn(record.summary)
        return engine

    def _warn(self, cause: str) -> None:
        instead = "float32, not int8" if self.precision == "int8" else "PyTorch, not ONNX Runtime"
        log.warning("%s runs in %s: %s.", self.recipe.card.name, instead, cause)

    def _write(self, folder: Path, load: Load) -> Record:
        with locked(folder):
            if record := _intact_record(folder):  # Another process made it while this one waited.
                return record
            draft = Draft(folder, resumable=False, rerun_token="")
            # Quantising changes a backbone in place, so int8 cannot use the shared one.
            backbone = (load_backbone if self.precision == "int8" else load)(self.recipe.weights)
            outcome = write_export(backbone, self.recipe.view.shape[1:], self.precision, draft.path)
            return draft.publish("ExtractFeatures", self.made_from, outcome)


def _intact_record(folder: Path) -> Record | None:
    record = read_record(folder)
    return None if not record or damaged_files(folder) else record


def choose_engine(
    recipe: Recipe, device: torch.device, options: EngineOptions, load: Load = load_backbone
) -> Engine:
    """Return the engine for a recipe. `load` may share one backbone among several engines."""
    has_onnx = device.type == "cpu" and options.engine != "torch"
    for precision in ONNX_PRECISIONS.get(recipe.precision, ()) if has_onnx else ():
        export = Export(recipe, precision, is_forced=precision == "int8" or options.engine == "onnx")
        try:
            engine = export.engine(options.exports or user_cache("engines"), load)
        except (OSError, PipelineError) as error:  # The cache may be full, read-only, or without locks.
            log.warning("Exports cannot be cached, so each run exports again (%s). %s", error, MOVE_THE_CACHE)
            with TemporaryDirectory(prefix="reelcap-") as temporary:
                engine = export.engine(Path(temporary), load)
        if engine:
            return engine
    return TorchEngine(move_to_device(load(recipe.weights), device, recipe.card.name), recipe.precision)
