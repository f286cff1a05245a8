"""Embeds queries and captions with the export of SigLIP's text tower, which needs no torch."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer, normalizers

from models.backbones.registry import RANDOM_WEIGHTS
from models.errors import ModelError
from pipeline.grounding.embeddings import unit
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.onnx import open_session
from pipeline.runtime.processes import cores
from pipeline.runtime.progress import progress
from pipeline.storage.files import link_or_copy

NETWORK_FILE, TOKENIZER_FILE, BANK_FILE = "text.onnx", "tokenizer.json", "bank.npy"
WEIGHTS_FILE = f"{NETWORK_FILE}.data"  # The exporter chooses this name.
FILES = (NETWORK_FILE, WEIGHTS_FILE, TOKENIZER_FILE, BANK_FILE)
TEXT_FOLDER = "text"  # In a model's folder, the backbone has the text tower under this name.
TOKENS, DEFAULT_PAD_TOKEN = 64, "</s>"
MAX_THREADS = 8  # More threads do not speed up one short sentence.
MAX_CHARACTERS = 10_000


class TextEncoder:
    def __init__(self, folder: Path) -> None:
        self.session = open_session(folder / NETWORK_FILE, min(cores(), MAX_THREADS))
        self.tokenizer = load_tokenizer(folder, {})

    def __call__(self, text: str) -> np.ndarray:
        """Return the text's unit vector. A text of more than TOKENS tokens gets the mean of its pieces."""
        if len(text) > MAX_CHARACTERS:
            raise PipelineError(f"The query has {len(text):,} characters. Use at most {MAX_CHARACTERS:,}.")
        first = self.tokenizer.encode(text)
        pieces = [first, *first.overflowing]
        vectors = [self.session.run(None, {"tokens": np.array([piece.ids])})[0][0] for piece in pieces]
        if len(pieces) == 1:
            return unit(vectors[0])
        return unit(
            np.array([sum(piece.attention_mask) for piece in pieces], np.float32) @ unit(np.stack(vectors))
        )

    def many(self, texts: Iterable[str]) -> np.ndarray:
        return np.stack([self(text) for text in progress(texts, "Embedding", "sentence")])


def load_tokenizer(folder: Path, config: dict[str, Any]) -> Tokenizer:
    """Load the folder's tokenizer, and apply the padding and lower-casing of a tokenizer_config.json."""
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
    token = config.get("pad_token") or (tokenizer.padding or {}).get("pad_token", DEFAULT_PAD_TOKEN)
    token = token["content"] if isinstance(token, dict) else token
    if (pad_id := tokenizer.token_to_id(token)) is None:
        raise ModelError(f"its tokenizer has no padding token '{token}'.")
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS, pad_id=pad_id, pad_token=token)
    if config.get("do_lower_case"):
        steps = [tokenizer.normalizer] if tokenizer.normalizer is not None else []
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *steps])
    return tokenizer


def has_text_tower(source: str) -> bool:
    """Return whether weights may have a text tower. A single file, or random weights, have none."""
    if (path := Path(source)).is_absolute():
        return (path / TOKENIZER_FILE).is_file() or (path / TEXT_FOLDER).is_dir()
    return source != RANDOM_WEIGHTS and "://" not in source


def link_text_encoder(exported: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name in FILES:
        link_or_copy(exported / name, folder / name)
