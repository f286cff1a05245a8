"""Chooses the engine that runs a backbone. Timing never decides, so that results can be repeated.

Opening a cached export neither reads the backbone's weights nor imports timm.
"""

from collections.abc import Callable
from pathlib import Path

import torch

from models.backbones.network import Backbone, load_backbone
from pipeline.features.backbone_export import backbone_export, is_forced, read_backbone
from pipeline.features.engines import Engine, EngineOptions, TorchEngine
from pipeline.features.onnx_engine import OnnxEngine
from pipeline.features.onnx_export import write_export
from pipeline.features.recipes import Recipe
from pipeline.runtime.devices import move_to_device
from pipeline.storage.outputs import Outcome

# For each precision that is asked for, these exports are tried in order.
ONNX_PRECISIONS = {"int8": ("int8", "float32"), "float32": ("float32",)}

Load = Callable[[Path, float], Backbone]


def _onnx_engine(recipe: Recipe, precision: str, options: EngineOptions, load: Load) -> OnnxEngine | None:
    """Open the backbone's export, making it if necessary. Return None if it should not be used."""
    name, network = recipe.card.name, (recipe.weights, recipe.stream.merging)
    export = backbone_export(recipe, precision, options.engine, options.exports)
    if not (
        is_forced(precision, options.engine) or export.exists() or load(*network).network.is_faster_in_onnx
    ):
        return None

    def write(folder: Path) -> Outcome:
        # Quantising changes a backbone in place, so int8 cannot use the shared one.
        backbone = (load_backbone if precision == "int8" else load)(*network)
        return write_export(backbone, recipe.view.shape[1:], precision, folder)

    instead = "float32, not int8" if precision == "int8" else "PyTorch, not ONNX Runtime"
    session = export.load(write, read_backbone, f"{name} runs in {instead}")
    return OnnxEngine(name, session) if session else None


def choose_engine(
    recipe: Recipe, device: torch.device, options: EngineOptions, load: Load = load_backbone
) -> Engine:
    """Return the engine for a recipe. `load` may share one backbone among several engines."""
    has_onnx = device.type == "cpu" and options.engine != "torch"
    for precision in ONNX_PRECISIONS.get(recipe.precision, ()) if has_onnx else ():
        if engine := _onnx_engine(recipe, precision, options, load):
            return engine
    backbone = load(recipe.weights, recipe.stream.merging)
    return TorchEngine(move_to_device(backbone, device, recipe.card.name), recipe.precision)
