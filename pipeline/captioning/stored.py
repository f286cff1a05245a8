"""Features in, text out: captions from a network that reads feature stores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from data.corpus import Corpus, Item
from models.captioners.interface import Captioner
from models.captioners.spec import ZERO_SHOT, Spec
from pipeline.executors.worker_cache import worker_cached
from pipeline.features.splits import Split
from pipeline.runtime.devices import AdaptiveBatch, choose_device
from pipeline.trained.datastore import Datastore, load_datastore
from pipeline.trained.folder import text_tower_folder
from pipeline.trained.generation import caption_split
from pipeline.trained.metadata import Metadata
from pipeline.trained.networks import load_for_captioning
from pipeline.trained.reranking import Reranker, load_reranker


@dataclass(frozen=True)
class StoreCaptioner:
    """A network and the stores that it reads. It holds only paths, so it can be sent to a worker."""

    spec: Spec
    model: Path
    stores: Mapping[str, Path]  # The keys are the names of the network's inputs.
    pretrained: Mapping[str, Path]  # The folders of the backbones that the network itself reads.
    device: str
    precision: str = "float32"
    engine: str = "auto"
    cpu_batch_size: int = 0  # If this is set, it replaces the spec's `search_batch` on a CPU.
    fingerprint: str = ""  # It tells apart the models that a long-lived worker finds in one folder.
    variant: str = ""
    variant_weights: Path | None = None

    def caption(self, items: Sequence[Item]) -> Iterator[dict[str, Any]]:
        """Yield each item's caption and the network's notes on it, such as the frames that it picked."""
        device = choose_device(self.device)
        batch_size = self.cpu_batch_size if device.type == "cpu" else 0
        batch = AdaptiveBatch(batch_size or self.spec.search_batch, "videos to caption")
        name = (self.model, self.fingerprint, self.variant, device)
        with worker_cached(name, self._load) as (network, metadata, datastore, reranker):
            if not items:
                return
            corpus = Corpus("", Path(), tuple(replace(item, split="test") for item in items))
            split = Split(corpus, "test", self.stores, metadata.categories, device)
            for caption in caption_split(network, split, batch, datastore, reranker):
                yield {"caption": caption.text, **caption.notes}

    def _load(self) -> tuple[Captioner, Metadata, Datastore | None, Reranker | None]:
        weights, device = self.variant_weights or self.model, choose_device(self.device)
        network, metadata = load_for_captioning(
            self.spec, weights, self.pretrained, device, self.precision, self.engine, self.variant
        )
        datastore = None if self.variant == ZERO_SHOT else load_datastore(self.spec, self.model)
        return network, metadata, datastore, load_reranker(self.spec, text_tower_folder(self.model))
