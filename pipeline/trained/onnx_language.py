"""The language half in int8 in ONNX Runtime, for captioning on a CPU. Opening it needs no `transformers`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.captioners.batch import Dims
from models.captioners.language_model import LanguageModel
from models.captioners.vlm import Vlm
from models.captioners.vlm_spec import VlmSpec
from pipeline.features.onnx_export import as_export_error
from pipeline.runtime.processes import reuse_freed_memory
from pipeline.storage.outputs import Outcome
from pipeline.trained.language_export import (
    EMBEDDINGS_FILE,
    LAYERS_FILE,
    OUTPUT_FILE,
    ExportedLanguage,
    language_export,
    read_language,
)

MAX_DIVERGENCE = 0.05  # The largest mean KL divergence, in nats a token, of an export from PyTorch.
TEST_CAPTION = "Two people walk a brown dog along a beach, while a boat passes behind them."


@dataclass
class Cache:
    arrays: list[np.ndarray]  # Each layer's keys and values, as (batch, head, token, width).

    def batch_select_indices(self, rows: Tensor) -> None:
        self.arrays = [array[rows.numpy()] for array in self.arrays]


class OnnxLanguageModel(LanguageModel):
    def __init__(self, backbone: str, folder: Path, exported: ExportedLanguage) -> None:
        """`folder` is the fetched backbone's."""
        super().__init__(backbone, folder)
        reuse_freed_memory()  # Each step makes several arrays the size of the vocabulary.
        self.layers, self.output, self.embeddings = exported.layers, exported.output, exported.embeddings
        self.context, self.has_adapter = exported.context, exported.has_adapter
        self.inputs, self.vocabulary_size = self.layers.get_inputs(), len(self.embeddings)

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def embed(self, tokens: Tensor) -> Tensor:
        return torch.from_numpy(self.embeddings[tokens.numpy()].astype(np.float32))

    def new_cache(self) -> Cache:
        return Cache([])

    def forward(self, embeddings: Tensor, positions: Tensor, mask: Tensor, cache: Any = None) -> Tensor:
        new = [tensor.numpy() for tensor in (embeddings, positions, mask[:, None])]
        cached = cache.arrays or [
            np.zeros((len(embeddings), heads, 0, width), np.float32)
            for _, heads, _, width in (past.shape for past in self.inputs[len(new) :])
        ]
        feeds = {node.name: array for node, array in zip(self.inputs, new + cached, strict=True)}
        states, *cache.arrays = self.layers.run(None, feeds)
        return torch.from_numpy(states)

    def logits(self, states: Tensor) -> Tensor:
        return torch.from_numpy(self.output.run(None, {"states": states.numpy()})[0])


def _test_predictions(language: LanguageModel) -> Tensor:
    """Return the log-probabilities (token, word) that follow each token of a caption, in a chat."""
    opening, *_, closing = language.template(VlmSpec.caption_prompt)
    answer = language.embed(torch.tensor(language.answer(TEST_CAPTION)))
    embeddings = torch.cat([opening, closing, answer])[None]
    positions = torch.arange(embeddings.shape[1])[None]
    states = language(embeddings, positions, positions[:, None] <= positions[..., None], language.new_cache())
    return language.logits(states[0, -len(answer) :]).log_softmax(1)


@torch.no_grad()
def _write_export(spec: VlmSpec, dims: Dims, adapter: Path | None, folder: Path) -> Outcome:
    """Export the language half, with the adapter in that model's folder. Its details say if it is usable."""
    from pipeline.trained import llama_graph

    language = (Vlm.load(spec, dims, adapter) if adapter else Vlm(spec.untrained(), dims)).eval().language
    if (model_type := language.model.config.model_type) != "llama":
        return Outcome(f"only Llama models are exported, and this is a {model_type}")
    details = {"context": language.context, "has_adapter": language.has_adapter}
    with as_export_error():
        llama_graph.write_layers(language.model, folder / LAYERS_FILE)
        llama_graph.write_output_layer(language.model, folder / OUTPUT_FILE)
        llama_graph.write_embeddings(language.model, folder / EMBEDDINGS_FILE)
        exported = OnnxLanguageModel(
            spec.family, dims.pretrained[spec.family], read_language(folder, details)
        )
        found, expected = _test_predictions(exported), _test_predictions(language)
    divergence = float(functional.kl_div(found, expected, reduction="batchmean", log_target=True))
    summary = f"its export diverges from PyTorch by {divergence:.4f} nats a token"
    return Outcome(summary, details if divergence <= MAX_DIVERGENCE else {})


def open_exported(spec: VlmSpec, dims: Dims, adapter: Path | None) -> Vlm | None:
    """Return the captioner with an exported language half, or None if it has to run in PyTorch.

    `adapter` is the folder of the model or the phase whose adapter is merged into the weights.
    """
    backbone = dims.pretrained[spec.family]
    fallback = f"The language half of {spec.family} runs in float32, not int8"
    write = partial(_write_export, spec, dims, adapter)
    exported = language_export(backbone, adapter).load(write, read_language, fallback)
    return Vlm(spec, dims, OnnxLanguageModel(spec.family, backbone, exported)) if exported else None
