"""The figure that training is steered by: CIDEr of greedy captions on the validation split, without Java."""

import torch

from data.tokens import tokenize
from data.vocabulary import Vocabulary
from models.captioners.base import Captioner
from models.captioners.search import greedy_search
from pipeline.scoring.cider import CiderD
from pipeline.training.splits import Split


class Validation:
    def __init__(self, split: Split, vocabulary: Vocabulary) -> None:
        self.split = split
        self.vocabulary = vocabulary
        self.cider = CiderD([[tokenize(caption) for caption in item.captions] for item in split.items])

    @torch.no_grad()
    def __call__(self, network: Captioner) -> float:
        network.eval()
        captions = []
        for indices in self.split.in_order():
            sentences = greedy_search(
                network, network.encode(self.split.videos(indices)), network.spec.max_words
            )
            captions += [tokenize(self.vocabulary.decode(words)) for words in sentences.tolist()]
        return 100 * float(self.cider.score(range(len(captions)), captions).mean())
