"""Choosing among a captioner's candidate captions by how well the frames support them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models.captioners.batch import Caption, Videos
from models.captioners.spec import EMBEDDINGS, Spec
from models.captioners.vlm_spec import VlmSpec
from pipeline.grounding.phrases import content_words, plainer_forms
from pipeline.grounding.score import Grounding
from pipeline.labels.words import is_english, read_words

# The constants were tuned on validation clips of MSR-VTT, and on shots of other footage.
TEMPERATURE = 0.04  # The temperature of the soft minimum over a caption's phrases.
UNCONFIRMED_WORD_COST = 0.004  # A word that only one answer has must add this much grounding.
STEM_LETTERS = 5  # Words with this many first letters in common confirm each other: "flows" and "flowing".
SHORTLIST = 12  # This many of MBR's best candidates are ranked again.
CIDER_PER_GROUNDING = 10.0  # The expected CIDEr-D that a unit of grounding is worth, both on the raw scale.


@dataclass(frozen=True)
class Reranker:
    grounding: Grounding
    weight: float

    @staticmethod
    def frames_of(videos: Videos) -> list[np.ndarray]:
        """Return the embeddings of each video's frames, without the padding."""
        values, mask, _ = videos.inputs[EMBEDDINGS]
        return [frames[is_real].numpy() for frames, is_real in zip(values.cpu(), mask.cpu(), strict=True)]

    def support(self, caption: Caption, frames: np.ndarray) -> float:
        """Return a weighted grounding by the weakest phrases, since one false phrase spoils a caption."""
        whole, by_phrase = self.grounding.cosines(caption.text, frames)
        weakest = -TEMPERATURE * np.log(np.exp(-by_phrase / TEMPERATURE).mean())
        return self.weight * float(whole + weakest) / 2

    def choose_answer(self, answers: Sequence[Caption], frames: np.ndarray) -> Caption:
        """Return the best of a pretrained model's answers to several prompts, or the beginning of one."""

        def stems(text: str) -> set[str]:
            return {word[:STEM_LETTERS] for word in content_words(text)}

        votes = Counter(stem for answer in answers for stem in stems(answer.text))

        def score(caption: Caption) -> float:
            unconfirmed = sum(votes[stem] == 1 for stem in stems(caption.text))
            return self.support(caption, frames) - UNCONFIRMED_WORD_COST * unconfirmed

        plainer = [Caption(text) for answer in answers for text in plainer_forms(answer.text)]
        return max([*answers, *plainer], key=score)

    def choose_sample(self, ranked: Sequence[tuple[Caption, float]], frames: np.ndarray) -> Caption:
        """Return the best of MBR's candidates, which come best first with their expected CIDEr-D."""
        if not is_english(read_words(ranked[0][0].text)):  # The text tower knows no other language.
            return ranked[0][0]
        scores = [
            cider + CIDER_PER_GROUNDING * self.support(caption, frames)
            for caption, cider in ranked[:SHORTLIST]
        ]
        return ranked[int(np.argmax(scores))][0]


def load_reranker(spec: Spec, text_tower: Path | None) -> Reranker | None:
    """Return the captioner's reranker, or None if it does not decode by grounding."""
    if not (text_tower and isinstance(spec, VlmSpec) and spec.is_grounded):
        return None
    return Reranker(Grounding(text_tower), spec.grounding_weight)
