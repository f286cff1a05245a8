"""Embeds queries and captions with SigLIP's text tower, which is exported once so that it needs no torch."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer, normalizers

from models.backbones.registry import RANDOM_WEIGHTS
from models.captioners.spec import EMBEDDING_BACKBONE
from models.errors import ModelError
from pipeline.grounding.embeddings import unit
from pipeline.grounding.query_bank import QUERY_BANK
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.onnx import open_session
from pipeline.runtime.processes import cores
from pipeline.runtime.progress import progress
from pipeline.storage.files import link_or_copy
from pipeline.storage.outputs import Outcome

NETWORK_FILE, TOKENIZER_FILE, BANK_FILE = "text.onnx", "tokenizer.json", "bank.npy"
WEIGHTS_FILE = f"{NETWORK_FILE}.data"  # The exporter chooses this name.
TEXT_FOLDER = "text"  # In a model's folder, the backbone has the text tower under this name.
TOKENIZER_CONFIG = "tokenizer_config.json"
TOKENS, DEFAULT_PAD_TOKEN = 64, "</s>"
MAX_THREADS = 8  # More threads do not speed up one short sentence.
MAX_CHARACTERS = 10_000
TEST_QUERIES = QUERY_BANK[:4]

log = logging.getLogger("reelcap")


class TextEncoder:
    def __init__(self, folder: Path) -> None:
        self.session = open_session(folder / NETWORK_FILE, min(cores(), MAX_THREADS))
        self.tokenizer = _load_tokenizer(folder, {})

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


def _load_tokenizer(folder: Path, config: dict[str, Any]) -> Tokenizer:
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
    for name in (NETWORK_FILE, WEIGHTS_FILE, TOKENIZER_FILE, BANK_FILE):
        link_or_copy(exported / name, folder / name)


def write_text_encoder(source: str, folder: Path, backbone: str = EMBEDDING_BACKBONE) -> Outcome:
    """Export the text tower of a hub repository, or of a copy of one, and embed the query bank with it."""
    from models.backbones.sources import read_config, read_repository
    from pipeline.features.onnx_export import ExportError

    if (exported := Path(source, TEXT_FOLDER)).is_dir():  # The source is the backbone of a trained model.
        link_text_encoder(exported, folder)
        return Outcome(f"from {source}")
    try:
        checkpoint = read_repository(source)
        if not (checkpoint.folder and (checkpoint.folder / TOKENIZER_FILE).is_file()):
            raise ModelError(f"it has no {TOKENIZER_FILE}.")
        tokenizer = _load_tokenizer(checkpoint.folder, read_config(checkpoint.folder / TOKENIZER_CONFIG))
        (folder / TOKENIZER_FILE).write_bytes(tokenizer.to_str().encode())
        outcome = _export(checkpoint.tensors, tokenizer, folder)
    except ModelError as error:
        raise PipelineError(
            f"Search and grounding need the text tower of {backbone}, which cannot be loaded from "
            f"{source}: {error} Set weights.{backbone} to a hub name or a whole copy of the "
            "repository. To caption and score without it, set vlm.grounding_weight=0,grounding=false."
        ) from error
    except ExportError as error:
        raise PipelineError(
            f"The text tower of {source} could not be exported ({error}). If memory ran out, close other "
            "programs and run the command again."
        ) from error
    np.save(folder / BANK_FILE, TextEncoder(folder).many(QUERY_BANK))
    return outcome


def _export(tensors: dict[str, Any], tokenizer: Tokenizer, folder: Path) -> Outcome:
    """Export the text tower in int8, or in float32 if int8 disagrees with PyTorch."""
    import torch

    from models.backbones.int8 import quantise_linears
    from models.backbones.siglip_text import SiglipText
    from pipeline.features.onnx_export import LEAST_COSINE, as_export_error, export, least_cosine

    tokens = torch.tensor([tokenizer.encode(query).ids for query in TEST_QUERIES])
    for precision in ("int8", "float32"):
        network = SiglipText(tensors).eval().requires_grad_(False)
        with as_export_error():
            expected = network(tokens)
            if precision == "int8":
                quantise_linears(network.blocks)
            program = export(network, torch.zeros_like(tokens[:1]), "tokens", ["embedding"])
            # Weights in a file of their own are mapped, so only the tokens that are used take memory.
            program.save(folder / NETWORK_FILE, external_data=True)
            actual = map(torch.from_numpy, map(TextEncoder(folder), TEST_QUERIES))
            cosine = least_cosine(zip(actual, expected, strict=True))
        if cosine >= LEAST_COSINE[precision]:
            return Outcome(f"exported in {precision}, cosine {cosine:.4f} with PyTorch", {"cosine": cosine})
        log.warning("The text tower's %s export has a cosine of only %.5f with PyTorch.", precision, cosine)
    raise ModelError("its export does not agree with PyTorch.")
