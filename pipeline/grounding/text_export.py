"""Exports SigLIP's text tower, once a machine, and copies it into work folders and models."""

import logging
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from models.captioners.spec import EMBEDDING_BACKBONE
from models.errors import ModelError
from pipeline.corpus.user_files import files_at
from pipeline.features.export_cache import CachedExport, ExportError
from pipeline.grounding.query_bank import QUERY_BANK
from pipeline.grounding.text_encoder import (
    BANK_FILE,
    FILES,
    NETWORK_FILE,
    TEXT_FOLDER,
    TOKENIZER_FILE,
    TextEncoder,
    link_text_encoder,
    load_tokenizer,
)
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome

VERSION = 2  # Raise this when the same weights would give another export.
TOKENIZER_CONFIG = "tokenizer_config.json"
TEST_QUERIES = QUERY_BANK[:4]

log = logging.getLogger("reelcap")


def write_text_encoder(source: str, folder: Path, backbone: str = EMBEDDING_BACKBONE) -> Outcome:
    """Put the text tower of a hub repository, or of a copy of one, into the folder."""
    from models.backbones.sources import repository_folder  # Planning does without torch.

    if (exported := Path(source, TEXT_FOLDER)).is_dir():  # The source is the backbone of a trained model.
        link_text_encoder(exported, folder)
        return Outcome(f"from {source}")
    try:
        repository = repository_folder(source)
        if not (repository / TOKENIZER_FILE).is_file():
            raise ModelError(f"it has no {TOKENIZER_FILE}.")
        inputs = {"folder": str(repository.absolute()), "files": files_at(repository, repository).stats}
        export = CachedExport(
            f"{backbone}-text", {**inputs, "version": VERSION, "queries": digest(QUERY_BANK)}
        )
        with export.opened(partial(_write_export, repository)) as (exported, record):
            for name in FILES:  # They are copied, so that damage in one work folder reaches no other.
                shutil.copyfile(exported / name, folder / name)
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
    return Outcome(record.summary, record.details)


def _write_export(repository: Path, folder: Path) -> Outcome:
    """Write the tokenizer, the network, and the embeddings of the query bank."""
    from models.backbones.sources import read_config, read_repository

    tensors = read_repository(str(repository)).tensors
    tokenizer = load_tokenizer(repository, read_config(repository / TOKENIZER_CONFIG))
    (folder / TOKENIZER_FILE).write_bytes(tokenizer.to_str().encode())
    outcome = _export(tensors, tokenizer, folder)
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
