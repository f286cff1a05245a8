"""The embedding of an example image or clip, made as a shot's is."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from models.backbones.card import BackboneCard
from pipeline.captioning.clips import naming
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import Source
from pipeline.features.engines import EngineOptions
from pipeline.features.extractor import Extractor
from pipeline.features.recipes import Recipe
from pipeline.grounding.embeddings import pooled
from pipeline.settings.index import SEARCH_STREAM


@lru_cache(maxsize=1)
def _extractor(recipe: Recipe) -> Extractor:
    return Extractor([recipe], torch.device("cpu"), EngineOptions())


def embed_example(file: Path, weights: Path, precision: str) -> np.ndarray:
    stream = replace(SEARCH_STREAM, backbone=BackboneCard.load(weights).name)
    recipe = Recipe(stream, weights, precision=precision)
    with naming(source := Source(str(file.expanduser()))), DecoderProcess() as decoder:
        [samples] = decoder.decode(source, [recipe.view])
    [(_, _, row)] = _extractor(recipe).extract([("", {recipe: samples})])
    return pooled(row["features"])
