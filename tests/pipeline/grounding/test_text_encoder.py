"""The export of SigLIP's text tower, and the tokens that it is given."""

import shutil

import numpy as np
import pytest
import torch

from pipeline.features import onnx_export
from pipeline.grounding.text_encoder import TOKENIZER_FILE, WEIGHTS_FILE, TextEncoder
from pipeline.grounding.text_export import write_text_encoder
from pipeline.runtime.errors import PipelineError
from tests.tasks.pictures import damage
from tests.tiny_siglip import write_checkpoint


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Its tokenizer is configured as SigLIP 2's is."""
    return write_checkpoint(tmp_path_factory.mktemp("siglip"), {"pad_token": "<pad>", "do_lower_case": True})


@pytest.fixture(scope="module")
def exported(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    assert write_text_encoder(str(checkpoint), folder).summary.startswith("exported in int8")
    return folder


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("REELCAP_ENGINES", str(tmp_path_factory.mktemp("exports")))


def test_a_tower_is_exported_once_until_its_source_changes(checkpoint, tmp_path, monkeypatch):
    source = shutil.copytree(checkpoint, tmp_path / "source")
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    write_text_encoder(str(source), first)
    expected = TextEncoder(first)("a man")
    damage(first / WEIGHTS_FILE)

    monkeypatch.setattr(onnx_export, "export", None)
    second.mkdir()
    write_text_encoder(str(source), second)
    np.testing.assert_array_equal(TextEncoder(second)("a man"), expected)
    (source / "model.safetensors").touch()
    with pytest.raises(PipelineError, match="could not be exported"):
        write_text_encoder(str(source), second)


def test_padding_and_lower_casing_follow_the_models_files(checkpoint, exported):
    from transformers import SiglipModel

    encoder = TextEncoder(exported)
    tokens = [*map(encoder.tokenizer.token_to_id, ["a", "man", "</s>"]), *[0] * 61]
    assert encoder.tokenizer.encode("A Man").ids == tokens
    expected = SiglipModel.from_pretrained(checkpoint).text_model(torch.tensor([tokens])).pooler_output[0]
    assert torch.cosine_similarity(expected, torch.from_numpy(encoder("A Man")), dim=0) > 0.999


def test_a_tokenizer_that_names_neither_is_padded_with_its_end_token(checkpoint, exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "text")
    shutil.copy(checkpoint / TOKENIZER_FILE, folder)
    assert TextEncoder(folder).tokenizer.encode("Man").tokens == ["<unk>", *["</s>"] * 63]


def test_every_word_of_a_long_query_counts(exported):
    encoder, start, end = TextEncoder(exported), "man " * 63, "singing " * 31
    expected = 2 * encoder(start) + encoder(end)
    np.testing.assert_allclose(encoder(start + end), expected / np.linalg.norm(expected), atol=1e-6)
    with pytest.raises(PipelineError, match="has 400,000 characters"):
        encoder("man " * 100_000)


def test_a_tower_that_int8_spoils_is_exported_in_float32(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("models.backbones.int8.LARGEST", 10**4)  # These weights overflow 8 bits.
    outcome = write_text_encoder(str(checkpoint), tmp_path)
    assert outcome.summary.startswith("exported in float32") and outcome.details["cosine"] > 0.9999


def test_an_export_that_fails_gives_its_cause(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "export", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(PipelineError, match="could not be exported .*allocate"):
        write_text_encoder(str(checkpoint), tmp_path)


def test_a_padding_token_outside_the_vocabulary_is_refused(tmp_path):
    source = write_checkpoint(tmp_path / "siglip", {"pad_token": {"content": "[PAD]"}})
    with pytest.raises(PipelineError, match=r"no padding token '\[PAD\]'"):
        write_text_encoder(str(source), tmp_path)
