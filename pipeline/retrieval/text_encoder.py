"""The encoder of queries: SigLIP's text tower, exported once so that a search needs no torch."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from models.errors import ModelError
from pipeline.retrieval.query_bank import QUERY_BANK
from pipeline.retrieval.vectors import unit
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.onnx import open_session
from pipeline.runtime.processes import cores
from pipeline.runtime.progress import progress
from pipeline.settings.index import BACKBONE
from pipeline.storage.outputs import Outcome

NETWORK_FILE, TOKENIZER_FILE, BANK_FILE = "text.onnx", "tokenizer.json", "bank.npy"
TOKENS, PADDING = 64, "</s>"
MAX_THREADS = 8  # more do not speed up one short sentence


class TextEncoder:
    def __init__(self, folder: Path) -> None:
        self.session = open_session(folder / NETWORK_FILE, min(cores(), MAX_THREADS))
        self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self.tokenizer.enable_truncation(TOKENS)
        self.tokenizer.enable_padding(length=TOKENS, pad_id=self.tokenizer.token_to_id(PADDING))

    def __call__(self, text: str) -> np.ndarray:
        tokens = np.array([self.tokenizer.encode(text).ids])
        return unit(self.session.run(None, {"tokens": tokens})[0][0])

    def many(self, texts: Iterable[str]) -> np.ndarray:
        return np.stack([self(text) for text in progress(texts, "Embedding", "sentence")])


def write_text_encoder(source: str, folder: Path) -> Outcome:
    """Export the text tower of a hub repository, or of a copy of one, and embed the query bank with it."""
    try:
        _export(source, folder)
    except ModelError as error:
        raise PipelineError(
            f"A search needs the text tower of {BACKBONE}, which {source} does not give: {error} Set "
            f"weights.{BACKBONE} to a hub name or a whole copy of the repository, or leave it out."
        ) from error
    np.save(folder / BANK_FILE, TextEncoder(folder).many(QUERY_BANK))
    return Outcome("exported in int8")


def _export(source: str, folder: Path) -> None:
    import torch

    from models.backbones.int8 import quantise_linears
    from models.backbones.siglip_text import SiglipText
    from models.backbones.sources import read_repository
    from pipeline.features.onnx_export import export

    checkpoint = read_repository(source)
    network = SiglipText(checkpoint.tensors).eval().requires_grad_(False)
    if not (checkpoint.folder and (checkpoint.folder / TOKENIZER_FILE).is_file()):
        raise ModelError(f"it has no {TOKENIZER_FILE}.")
    shutil.copyfile(checkpoint.folder / TOKENIZER_FILE, folder / TOKENIZER_FILE)
    quantise_linears(network.blocks)
    example = torch.zeros(1, TOKENS, dtype=torch.long)
    (folder / NETWORK_FILE).write_bytes(export(network, example, "tokens", ["embedding"]))
