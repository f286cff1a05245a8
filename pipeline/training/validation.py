"""The validation score, which is CIDEr-D of greedy captions with no Java, and the validation loss."""

from statistics import fmean

import torch

from data.tokens import tokenize
from models.captioners.interface import Captioner
from pipeline.features.splits import BLOCK, Split
from pipeline.runtime.devices import AdaptiveBatch
from pipeline.scoring.cider import CiderD
from pipeline.trained.generation import caption_split
from pipeline.training.batches import CaptionDataset


class Validation:
    def __init__(self, split: Split) -> None:
        self.split = split
        self.cider = CiderD([[tokenize(caption) for caption in item.captions] for item in split.items])
        self.batch = AdaptiveBatch(BLOCK, "videos in validation")

    def __call__(self, network: Captioner) -> float:
        captions = [
            tokenize(caption.text) for caption in caption_split(network, self.split, self.batch, greedy=True)
        ]
        return 100 * float(self.cider.score(range(len(captions)), captions).mean())

    @torch.no_grad()
    def loss(self, network: Captioner, objective: str) -> float:
        """Return the mean over the references' words."""
        dataset = CaptionDataset(self.split, network.spec)

        def mean_loss(size: int) -> float:
            batches = list(dataset.whole_videos(size))
            losses = [network.eval()(dataset.batch(indices), objective).item() for indices in batches]
            return fmean(losses, list(map(dataset.count_words, batches)))

        return self.batch.run(mean_loss)
