"""Grounding and self-retrieval: scores of captions that need no references."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from data.tokens import tokenize
from pipeline.features.store import Store
from pipeline.grounding.embeddings import pooled, unit
from pipeline.grounding.phrases import phrases_of
from pipeline.grounding.text_encoder import BANK_FILE, MAX_CHARACTERS, TextEncoder
from pipeline.runtime.progress import progress
from pipeline.storage.files import file_digest

VERSION = 1  # Raise this when the same caption and frames would get another score.
GROUNDING, SELF_RETRIEVAL, DISTINCT = "grounding", "self-retrieval", "distinct"
BIAS_WEIGHT = 0.5  # This was tuned on validation images of Flickr8k.
CACHED_TEXTS = 30_000  # These take 100 MB, and are the candidates and phrases of about 3,000 shots.
BLOCK = 1024  # This many captions are compared with all items at a time.


@lru_cache(maxsize=1)
def _recent_embeddings(tower_digest: str) -> OrderedDict[str, np.ndarray]:
    """Return this process's embeddings by text. The index scores the captions that it has just chosen."""
    return OrderedDict()


class Grounding:
    """Scores captions against frames. `frames` always holds one item's SigLIP vectors, as (frame, width)."""

    def __init__(self, text_tower: Path) -> None:
        self._encode = TextEncoder(text_tower)
        self._embeddings = _recent_embeddings(file_digest(text_tower / BANK_FILE))
        self._mean_query = np.load(text_tower / BANK_FILE).mean(0)

    def embed(self, text: str) -> np.ndarray:
        text = text[:MAX_CHARACTERS].lower().encode(errors="replace").decode()
        if text not in self._embeddings:
            if len(self._embeddings) >= CACHED_TEXTS:
                self._embeddings.popitem(last=False)
            self._embeddings[text] = self._encode(text)
        return self._embeddings[text]

    def cosines(self, caption: str, frames: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the whole caption's cosine with the item, and each phrase's with its best frame.

        A thing need not be in every frame.
        """
        frames = unit(frames.astype(np.float32))
        phrases = np.stack([*map(self.embed, phrases_of(caption[:MAX_CHARACTERS]) or [caption])])
        # `@` would leave the threads of BLAS spinning, which slows the text tower.
        by_phrase = np.einsum("pw,fw->pf", phrases, frames).max(1)
        return float((pooled(frames) * self.embed(caption)).sum()), by_phrase

    def score(self, caption: str, frames: np.ndarray) -> float:
        """Return the mean of the whole caption's cosine and its phrases', less the item's bias."""
        if not any(map(str.isalnum, caption)):
            return 0.0
        whole, by_phrase = self.cosines(caption, frames)
        bias = (pooled(frames.astype(np.float32)) * self._mean_query).sum()  # Some pictures suit any text.
        return float((whole + by_phrase.mean()) / 2 - BIAS_WEIGHT * bias)

    def score_items(self, captions: Mapping[str, str], store: Store) -> dict[str, dict[str, float]]:
        """Return each item's grounding and self-retrieval, x100. Items that the store lacks are left out."""
        ids = [item_id for item_id in captions if item_id in store]
        scores, texts, items = [], [], []
        for item_id in progress(ids, "Grounding", "caption"):
            frames = store[item_id]
            scores.append(self.score(captions[item_id], frames))
            texts.append(self.embed(captions[item_id]))
            items.append(pooled(frames.astype(np.float32)))
        found = finds_own_item(np.stack(texts), np.stack(items)) if ids else []
        return {
            item_id: {GROUNDING: 100 * score, SELF_RETRIEVAL: 100.0 * is_found}
            for item_id, score, is_found in zip(ids, scores, found, strict=True)
        }


def finds_own_item(texts: np.ndarray, items: np.ndarray) -> list[bool]:
    """Return whether each text's embedding is nearer to the item in its own row than to any other."""
    blocks = (texts[start : start + BLOCK] for start in range(0, len(texts), BLOCK))
    nearest = np.concatenate([(block @ items.T).argmax(1) for block in blocks])
    return (nearest == np.arange(len(texts))).tolist()


def distinct_share(captions: Sequence[str]) -> float:
    """Return the number of different captions per 100."""
    return 100 * len({" ".join(tokenize(caption)) for caption in captions}) / len(captions)


def signature(recipe: Mapping[str, Any], items: int) -> str:
    """Return all that the scores depend on. `recipe` is the description of the store."""
    model, sampling = f"{recipe['backbone']}-{recipe['weights_sha256'][:8]}", recipe["sampling"]
    return (
        f"grounding:{VERSION}|model:{model}|precision:{recipe['precision']}|frames:{sampling['count']}"
        f"|rate:{sampling['rate']:g}|items:{items}|scale:100"
    )
