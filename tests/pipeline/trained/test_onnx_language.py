"""The language half in int8, against the same network in PyTorch."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from models.backbones.card import BackboneCard, language_digest
from models.backbones.weights import fetch_backbone
from models.captioners.spec import ZERO_SHOT
from models.captioners.torch_language_model import TorchLanguageModel
from models.errors import ModelError
from pipeline.features import export_cache
from pipeline.trained import llama_graph
from pipeline.trained.metadata import Metadata
from pipeline.trained.networks import load_for_captioning, save_network
from pipeline.trained.onnx_language import OnnxLanguageModel
from tests.models.captioners.test_vlm import CAPTIONS, alone, batch_of, network_of, train, videos_of, written
from tests.tasks.pictures import damage
from tests.tiny_vlm import WIDTH

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def fetched(tiny_vlm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fetched")
    fetch_backbone("smolvlm", str(tiny_vlm), folder)
    return folder


@pytest.fixture(autouse=True)
def warnings(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("REELCAP_ENGINES", str(tmp_path_factory.mktemp("exports")))
    lines = []
    monkeypatch.setattr(export_cache.log, "warning", lambda line, *parts: lines.append(line % parts))
    return lines


def reloaded(network, folder, precision="int8", **options):
    save_network(network, Metadata(None, (), {}), folder)
    return load_for_captioning(network.spec, folder, network.dims.pretrained, CPU, precision, **options)[0]


@torch.no_grad()
def test_its_logits_are_pytorchs_with_a_cache_a_mask_and_rows_that_leave(fetched, tmp_path):
    network = network_of(fetched, epochs=0)
    embeddings = torch.randn(3, 9, WIDTH, generator=torch.Generator().manual_seed(0))
    mask = torch.ones(3, 9, 9, dtype=torch.bool).tril()
    mask[2, 3:, 1:3] = False
    positions, kept = mask.sum(2) - 1, torch.tensor([0, 2])

    def logits(language):
        cache = language.new_cache()
        language(embeddings[:, :7], positions[:, :7], mask[:, :7, :7], cache)
        cache.batch_select_indices(kept)
        states = language(embeddings[kept, 7:], positions[kept, 7:], mask[kept, 7:], cache)
        return language.logits(states.flatten(0, 1))

    assert isinstance(exported := reloaded(network, tmp_path).language, OnnxLanguageModel)
    assert torch.cosine_similarity(logits(exported), logits(network.language)).min() > 0.999


def test_an_adapter_is_merged_and_another_one_gets_its_own_export(fetched, tmp_path):
    videos = videos_of([2, 1, 2, 2])
    for captions in (CAPTIONS, CAPTIONS[::-1]):
        network = network_of(fetched, max_tokens=50, rank=16)
        train(network, batch_of(videos, captions, range(4)), 80)
        exported = reloaded(network, tmp_path)
        assert isinstance(exported.language, OnnxLanguageModel)
        for options in ({}, {"beam_size": 3}, {"temperatures": [0.1]}):
            assert written(exported, videos, **options) == [[caption] for caption in captions]

    zero_shot = written(reloaded(network, tmp_path, variant=ZERO_SHOT), videos)
    assert zero_shot == written(reloaded(network_of(fetched, max_tokens=50, epochs=0), tmp_path), videos)


def test_a_video_has_the_same_captions_alone_and_in_a_batch(fetched, tmp_path):
    network, videos = reloaded(network_of(fetched, epochs=0), tmp_path), videos_of([1, 3, 2])
    assert written(network, videos) == [written(network, alone(videos, row))[0] for row in range(3)]


@pytest.mark.parametrize("options", [{"precision": "float32"}, {"engine": "torch"}])
def test_it_stays_in_pytorch_when_asked_to(fetched, tmp_path, warnings, options):
    assert isinstance(reloaded(network_of(fetched), tmp_path, **options).language, TorchLanguageModel)
    assert not warnings


def test_a_model_that_int8_spoils_runs_in_pytorch(fetched, tmp_path, warnings, monkeypatch):
    monkeypatch.setattr(llama_graph, "LARGEST", 1)
    assert isinstance(reloaded(network_of(fetched), tmp_path).language, TorchLanguageModel)
    assert ["in float32, not int8: its export diverges" in line for line in warnings] == [True]
    assert not list(export_cache.exports_folder().glob("*/*.onnx*"))


def test_another_architecture_runs_in_pytorch(fetched, tmp_path, warnings):
    config = shutil.copytree(fetched, tmp_path / "backbone") / "language" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "mistral"}))
    card = BackboneCard.load(fetched)
    replace(card, language=language_digest(tmp_path / "backbone")).save(tmp_path / "backbone")
    assert isinstance(reloaded(network_of(tmp_path / "backbone"), tmp_path).language, TorchLanguageModel)
    assert ["this is a mistral" in line for line in warnings] == [True]


def test_damaged_weights_are_neither_exported_nor_copied(fetched, tmp_path):
    network = network_of(copy := shutil.copytree(fetched, tmp_path / "backbone"))
    (copy / "language/.DS_Store").touch()
    network_of(copy)
    damage(copy / "language/model.safetensors")
    with pytest.raises(ModelError, match="language is missing or damaged"):
        reloaded(network, tmp_path)
    with pytest.raises(ModelError, match="language is missing or damaged"):
        fetch_backbone("smolvlm", str(copy), tmp_path)


@pytest.mark.slow
def test_a_cached_export_opens_without_transformers_or_timm(fetched, tmp_path):
    reloaded(network_of(fetched), tmp_path)
    script = f"""
import sys, torch
from pathlib import Path
from pipeline.trained.networks import VlmSpec, load_for_captioning
pretrained = {{"smolvlm": Path({str(fetched)!r})}}
load_for_captioning(VlmSpec(), Path({str(tmp_path)!r}), pretrained, torch.device("cpu"), "int8")
print(*{{"onnxruntime", "peft", "timm", "transformers"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["onnxruntime"]
