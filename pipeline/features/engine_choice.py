"""Which engine runs a backbone. It is never chosen by timing, so that results can be repeated.

Exports are kept in the user's cache. With one there, the backbone is not built, and timm is not imported.
"""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from models.backbones.network import Backbone, load_backbone
from models.backbones.registry import find_backbone
from pipeline.features.engines import Engine, EngineOptions, TorchEngine
from pipeline.features.fingerprints import fingerprint_fields
from pipeline.features.onnx_engine import OnnxEngine
from pipeline.features.onnx_export import ENGINE_FILE, write_export
from pipeline.features.recipes import VERSION, Recipe, folder_name
from pipeline.storage.checksums import damaged_files
from pipeline.storage.files import digest
from pipeline.storage.locks import locked
from pipeline.storage.outputs import Draft, Record, read_record
from pipeline.storage.user_cache import user_cache

LIBRARIES = ("reelcap", "torch", "timm", "onnxruntime")

Load = Callable[[Path], Backbone]

log = logging.getLogger("reelcap")


def choose_engine(
    recipe: Recipe, device: torch.device, options: EngineOptions, load: Load = load_backbone
) -> Engine:
    """`load` may share one backbone among several engines."""
    if device.type == "cpu" and options.engine != "torch":
        for precision in {"int8": ("int8", "float32"), "float32": ("float32",)}.get(recipe.precision, ()):
            if engine := _onnx_engine(recipe, precision, options, load):
                return engine
    return TorchEngine(load(recipe.weights).to(device), recipe.precision)


def _onnx_engine(recipe: Recipe, precision: str, options: EngineOptions, load: Load) -> OnnxEngine | None:
    card, shape, exports = recipe.card, recipe.view.shape[1:], options.exports or user_cache("engines")
    plugin, is_forced = find_backbone(card.name).plugin, precision == "float32" and options.engine == "onnx"
    cache_key = {
        "card": fingerprint_fields(card),
        "plugin": plugin and plugin.source,
        "shape": shape,
        "precision": precision,
        "is_forced": is_forced,
        "versions": [VERSION, *map(version, LIBRARIES)],
    }
    folder = exports / f"{folder_name(card.name)}-{precision}-{digest(cache_key)}"

    def exported(folder: Path) -> Record:
        with locked(folder):
            if record := _whole_record(folder):  # another process made it while this one waited
                return record
            draft = Draft(folder, resumable=False, rerun_token="")
            backbone = (load_backbone if precision == "int8" else load)(recipe.weights)
            return draft.publish(
                "ExtractFeatures", cache_key, write_export(backbone, shape, precision, draft.path)
            )

    def opened(folder: Path, record: Record) -> OnnxEngine | None:
        if ENGINE_FILE in record.sizes:
            return OnnxEngine(card.name, folder / ENGINE_FILE)
        instead = "float32, not int8" if precision == "int8" else "PyTorch, not ONNX Runtime"
        log.warning("%s runs in %s: %s.", card.name, instead, record.summary)
        return None

    if record := _whole_record(folder):
        with ThreadPoolExecutor(1) as thread:  # or a damaged model would fail only on another machine
            check, engine = thread.submit(card.checked_weights, recipe.weights), opened(folder, record)
        check.result()
        return engine
    if precision == "float32" and not (is_forced or load(recipe.weights).network.is_faster_in_onnx):
        return None
    try:
        return opened(folder, exported(folder))
    except OSError as error:  # a cluster's nodes may have no home folder to write to
        log.warning(
            "%s cannot keep exports (%s), so %s is exported each time. Point REELCAP_ENGINES elsewhere.",
            *(exports, error.strerror, card.name),
        )
        with TemporaryDirectory(prefix="reelcap-") as spare:
            return opened(folder := Path(spare, folder.name), exported(folder))


def _whole_record(folder: Path) -> Record | None:
    record = read_record(folder)
    return None if not record or damaged_files(folder) else record
