"""Which engine runs a backbone. It is never chosen by timing, so that results can be repeated.

Exports are kept in the user's cache. With one there, the backbone is not built, and timm is not imported.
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
from pipeline.features.fingerprints import fingerprint_fields
from pipeline.features.onnx_engine import OnnxEngine
from pipeline.features.onnx_export import ENGINE_FILE, write_export
from pipeline.features.recipes import VERSION, Recipe, folder_name
from pipeline.runtime.errors import PipelineError
from pipeline.storage.checksums import damaged_files
from pipeline.storage.files import digest
from pipeline.storage.locks import locked
from pipeline.storage.outputs import Draft, Record, read_record
from pipeline.storage.user_cache import user_cache

LIBRARIES = ("reelcap", "torch", "timm", "onnxruntime")
ONNX_PRECISIONS = {
    "int8": ("int8", "float32"),
    "float32": ("float32",),
}  # in the order in which they are tried
MOVE_THE_CACHE = "Set the variable REELCAP_ENGINES to another folder."

Load = Callable[[Path], Backbone]

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class Export:
    recipe: Recipe
    precision: str
    is_forced: bool  # even if the backbone is faster in PyTorch

    @property
    def made_from(self) -> dict[str, Any]:
        plugin = find_backbone(self.recipe.card.name).plugin
        return {
            "card": fingerprint_fields(self.recipe.card),
            "plugin": plugin and plugin.source,
            "shape": self.recipe.view.shape[1:],
            "precision": self.precision,
            "is_forced": self.is_forced,
            "versions": [VERSION, *map(version, LIBRARIES)],
        }

    def engine(self, exports: Path, load: Load) -> OnnxEngine | None:
        """Open the export that this folder keeps, and make it first if there is none."""
        card, weights = self.recipe.card, self.recipe.weights
        folder = exports / f"{folder_name(card.name)}-{self.precision}-{digest(self.made_from)}"
        with ThreadPoolExecutor(1) as thread:  # or damaged weights would be noticed only on another machine
            check = thread.submit(card.checked_weights, weights)
            if not (record := _whole_record(folder)):
                if not (self.is_forced or load(weights).network.is_faster_in_onnx):
                    return None
                record = self._write(folder, load)
            engine = OnnxEngine(card.name, folder / ENGINE_FILE) if ENGINE_FILE in record.sizes else None
        check.result()
        if not engine:
            instead = "float32, not int8" if self.precision == "int8" else "PyTorch, not ONNX Runtime"
            log.warning("%s runs in %s: %s.", card.name, instead, record.summary)
        return engine

    def _write(self, folder: Path, load: Load) -> Record:
        with locked(folder):
            if record := _whole_record(folder):  # another process made it while this one waited
                return record
            draft = Draft(folder, resumable=False, rerun_token="")
            # Quantising changes a backbone, so that needs one of its own.
            backbone = (load_backbone if self.precision == "int8" else load)(self.recipe.weights)
            outcome = write_export(backbone, self.recipe.view.shape[1:], self.precision, draft.path)
            return draft.publish("ExtractFeatures", self.made_from, outcome)


def _whole_record(folder: Path) -> Record | None:
    record = read_record(folder)
    return None if not record or damaged_files(folder) else record


def choose_engine(
    recipe: Recipe, device: torch.device, options: EngineOptions, load: Load = load_backbone
) -> Engine:
    """`load` may share one backbone among several engines."""
    has_onnx = device.type == "cpu" and options.engine != "torch"
    for precision in ONNX_PRECISIONS.get(recipe.precision, ()) if has_onnx else ():
        export = Export(recipe, precision, is_forced=precision == "int8" or options.engine == "onnx")
        try:
            engine = export.engine(options.exports or user_cache("engines"), load)
        except (OSError, PipelineError) as error:  # a node's home folder may be read-only, or have no locks
            log.warning("Exports cannot be kept, so each start makes its own (%s). %s", error, MOVE_THE_CACHE)
            with TemporaryDirectory(prefix="reelcap-") as spare:
                engine = export.engine(Path(spare), load)
        if engine:
            return engine
    return TorchEngine(load(recipe.weights).to(device), recipe.precision)
