"""Exports to ONNX Runtime, in float32 and int8, and the user's cache that keeps them."""

import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from onnx.numpy_helper import to_array
from safetensors.torch import save_file

from models.backbones.calibration import generated_samples
from models.backbones.network import load_backbone
from models.backbones.weights import fetch_backbone
from models.captioners.spec import Stream
from models.errors import ModelError
from pipeline.features import engine_choice, export_cache
from pipeline.features.engine_choice import choose_engine
from pipeline.features.engines import EngineOptions, TorchEngine
from pipeline.features.onnx_engine import OnnxEngine
from pipeline.features.recipes import Recipe, precision_for
from tests.tasks.pictures import damage

CPU, SIZE = torch.device("cpu"), 64


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    file = tmp_path_factory.mktemp("checkpoint") / "resnet18.safetensors"
    save_file(
        timm.create_model("resnet18", zero_init_last=False).state_dict(), file
    )  # so every branch counts
    fetch_backbone("resnet18", str(file), folder)
    return folder


@pytest.fixture(autouse=True)
def exports(tmp_path, monkeypatch):
    monkeypatch.setenv("REELCAP_ENGINES", str(tmp_path / "exports"))
    return tmp_path / "exports"


@pytest.fixture
def warnings(monkeypatch):
    lines = []
    monkeypatch.setattr(export_cache.log, "warning", lambda line, *parts: lines.append(line % parts))
    return lines


def engine_of(weights, precision="float32", engine="auto", size=SIZE, merging=0.0, **how):
    recipe = Recipe(Stream("any", "grid", size=size, merging=merging), weights, precision=precision)
    return choose_engine(recipe, CPU, EngineOptions(engine), **how)


def grids(engine, samples):
    return engine.launch(list(samples.numpy()), len(samples), lambda layers: [layers])()[0]["grid"]


def least_cosine(found, expected):
    return torch.cosine_similarity(found.flatten(1), expected.flatten(1)).min()


def fused_operators(exports):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(exports / "fused.onnx"), 3
    onnxruntime.InferenceSession(next(exports.glob("*-int8-*/network.onnx")), options)
    graph = onnx.load(exports / "fused.onnx", load_external_data=False).graph
    return Counter(node.op_type for node in graph.node)


@pytest.mark.parametrize(("precision", "least"), [("float32", 0.999999), ("int8", 0.995)])
def test_an_export_agrees_with_torch_and_depends_on_neither_threads_nor_other_samples(
    weights, exports, precision, least, monkeypatch
):
    samples, found, threads_before = generated_samples(3, (1, SIZE, SIZE, 3), 50), [], torch.get_num_threads()
    for threads in (1, 2):
        shutil.rmtree(exports, ignore_errors=True)
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        torch.set_num_threads(threads)
        assert isinstance(engine := engine_of(weights, precision), OnnxEngine)
        found.append(grids(engine, samples))
    torch.set_num_threads(threads_before)
    assert torch.equal(*found)
    assert torch.equal(grids(engine, samples[1:2]), found[0][1:2])
    assert least_cosine(found[0], load_backbone(weights)(samples)["grid"]) > least


def test_a_resnet_in_int8_runs_on_integer_kernels_with_the_weights_that_were_rounded_for_it(weights, exports):
    engine_of(weights, "int8")
    fused = fused_operators(exports)
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QuantizeLinear"]) == (17, 7, 1)
    # Left in float32, they would be rounded by ONNX Runtime, to one scale and to values that saturate.
    graph = onnx.load(next(exports.glob("*/network.onnx"))).graph
    kernels = [tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.INT8]
    assert [np.abs(to_array(tensor)).max() for tensor in kernels if len(tensor.dims) == 4] == [63] * 17
    assert fused["GlobalAveragePool"] == 1
    assert b"site-packages" not in next(exports.glob("*/network.onnx")).read_bytes()


@pytest.mark.parametrize("merging", [0, 0.5])
def test_a_vision_half_in_int8_agrees_with_torch(tiny_vlm, tmp_path, exports, merging):
    (folder := tmp_path / "weights").mkdir()
    fetch_backbone("smolvlm", str(tiny_vlm), folder)
    samples = generated_samples(3, (1, 32, 32, 3), 50)
    found = grids(engine_of(folder, "int8", size=0, merging=merging), samples)
    assert 0.995 < least_cosine(found, load_backbone(folder, merging)(samples)["grid"]) < 0.999999
    fused = fused_operators(exports)
    assert (fused["DynamicQuantizeMatMul"], fused["MultiHeadAttention"]) == (8, 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet50", "dinov2-small", "siglip-base", "xclip-base"])
def test_each_family_that_has_int8_exports_to_it(name, tmp_path, warnings, monkeypatch):
    def load_shallow(folder, merging):
        """A transformer's blocks are alike, and exporting each takes seconds."""
        backbone = load_backbone(folder)
        for module in backbone.modules():
            if isinstance(module, torch.nn.ModuleList | torch.nn.Sequential) and len(module) == 12:
                del module[2:]
        return backbone

    monkeypatch.setattr(engine_choice, "load_backbone", load_shallow)
    fetch_backbone(name, "random", tmp_path)
    assert isinstance(engine_of(tmp_path, "int8", size=56 if "dino" in name else SIZE), OnnxEngine)
    assert not warnings


def test_a_backbone_without_int8_keeps_float32_and_so_its_stores():
    precisions = [precision_for(name, "int8") for name in ("resnet50", "detr", "c3d", "timm/convnext_tiny")]
    assert precisions == ["int8", "float32", "float32", "float32"]
    assert precision_for("c3d", "float16") == "float16"


def test_weights_that_int8_spoils_are_refused_in_it(weights, monkeypatch, warnings):
    monkeypatch.setattr("models.backbones.int8.LARGEST", 1)
    samples = generated_samples(1, (1, SIZE, SIZE, 3))
    for _ in range(2):  # the second time from the cache
        assert (
            least_cosine(grids(engine_of(weights, "int8"), samples), load_backbone(weights)(samples)["grid"])
            > 0.9999
        )
    assert ["runs in float32, not int8: its export has a cosine of only" in line for line in warnings] == [
        True
    ] * 2


@pytest.mark.parametrize("fault", ["does not export", "cosine of only"])
def test_a_backbone_that_exports_wrongly_or_not_at_all_runs_in_torch(weights, warnings, fault):
    backbone = load_backbone(weights)
    hooks = {
        "does not export": lambda _, inputs: inputs[0] if inputs[0].isfinite().all() else None,
        "cosine of only": lambda _, inputs: -inputs[0] if torch.onnx.is_in_onnx_export() else inputs[0],
    }
    backbone.network.register_forward_pre_hook(hooks[fault])
    assert isinstance(engine_of(weights, load=lambda *_: backbone), TorchEngine)
    assert [fault in note for note in warnings] == [True]


def exhaust_memory(*_, **__):
    return torch.empty(2**60, dtype=torch.uint8)


def test_an_export_that_fails_is_tried_again_by_the_next_run(weights, warnings, monkeypatch):
    for step in ("models.backbones.families.timm_models.quantise_resnet", "torch.onnx.export"):
        with monkeypatch.context() as patch:
            patch.setattr(step, exhaust_memory)
            patch.setattr(engine_choice, "ONNX_PRECISIONS", {"int8": ("int8",)})
            assert isinstance(engine_of(weights, "int8"), TorchEngine)
    assert ["allocate" in line for line in warnings] == [True, True]
    assert isinstance(engine_of(weights, "int8"), OnnxEngine)
    assert len(warnings) == 2


def test_files_in_the_current_folder_do_not_affect_an_export(weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [tmp_path / name for name in ("weights.bin", "network.onnx.data")]
    for file in files:
        file.write_text("the user's")
    assert isinstance(engine_of(weights), OnnxEngine)
    assert [file.read_text() for file in files] == ["the user's"] * 2


@pytest.mark.parametrize("file", ["network.onnx", "network.onnx.data"])
def test_a_damaged_export_is_made_again(weights, exports, file):
    engine_of(weights)
    [export] = exports.glob(f"*/{file}")
    whole = export.read_bytes()
    damage(export)
    assert isinstance(engine_of(weights), OnnxEngine)
    assert export.read_bytes() == whole


def test_a_copy_of_the_weights_shares_the_export_and_is_checked_when_it_is_read(weights, exports, tmp_path):
    engine_of(weights)
    copy = shutil.copytree(weights, tmp_path / "copy")
    assert isinstance(engine_of(copy, load=None), OnnxEngine)
    damage(copy / "weights.safetensors")
    with pytest.raises(ModelError, match="is damaged"):
        engine_of(copy, engine="torch")
    shutil.rmtree(exports)
    with pytest.raises(ModelError, match="is damaged"):
        engine_of(copy)


@pytest.mark.slow
def test_a_kept_export_opens_without_timm_or_zarr(weights):
    engine_of(weights)
    script = f"""
import sys, pathlib, torch, pipeline.captioning
from pipeline.features.extractor import EngineOptions, Extractor, Recipe, Stream
recipe = Recipe(Stream("resnet18", "grid", size={SIZE}), pathlib.Path({str(weights)!r}))
Extractor([recipe], torch.device("cpu"), EngineOptions())
print(*{{"onnxruntime", "timm", "torchvision", "transformers", "zarr"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["onnxruntime"]


def test_a_cache_that_cannot_be_written_costs_only_time(weights, exports, warnings):
    exports.write_text("a file")
    assert grids(engine_of(weights), generated_samples(1, (1, SIZE, SIZE, 3))).isfinite().all()
    assert ["REELCAP_ENGINES" in line for line in warnings] == [True]


@pytest.mark.parametrize(
    ("wish", "precision", "dtype"),
    [
        ("torch", "float32", torch.float32),
        ("torch", "int8", torch.float32),
        ("auto", "bfloat16", torch.bfloat16),
    ],
)
def test_onnx_is_not_used_unasked_or_in_half_precision(weights, wish, precision, dtype):
    assert engine_of(weights, precision, wish).dtype == dtype
