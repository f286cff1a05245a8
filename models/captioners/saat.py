"""SAAT: Syntax-Aware Action Targeting for Video Captioning. Zheng, Wang and Tao, CVPR 2020.

From a scene of detected objects it first names the subject, then the verb, then the object. The verb
then guides an LSTM through the sentence. Where the paper and its authors' code differ, this follows the code.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.captioners.batch import END, PAD, UNKNOWN, Dims, State, Videos, WordBatch, take
from models.captioners.cells import LstmCell
from models.captioners.layers import (
    AdditiveAttention,
    FeatureInput,
    masked_mean,
    masked_softmax,
    weighted_sum,
    word_embedding,
)
from models.captioners.paper_specs import SaatSpec
from models.captioners.search import mask_special_words
from models.captioners.word_level import WordCaptioner

SLOTS = ("subject", "verb", "object")


def dense(spec: SaatSpec, reads: int, writes: int) -> nn.Module:
    """The F of the equations."""
    return nn.Sequential(nn.Linear(reads, writes), nn.ReLU(), nn.Dropout(spec.dropout))


class RegionProjection(nn.Module):
    """[F(region); F(box)]."""

    def __init__(self, spec: SaatSpec, feature_width: int) -> None:
        super().__init__()
        self.region = dense(spec, feature_width, spec.embedding * (1 if spec.boxes else 2))
        self.box = dense(spec, 4, spec.embedding) if spec.boxes else None

    def forward(self, regions: Tensor, boxes: Tensor) -> Tensor:
        return torch.cat([self.region(regions), self.box(boxes)], -1) if self.box else self.region(regions)


class Scene(nn.Module):
    """Z = softmax(Q K^T / sqrt(d)) V over the objects, and one more row that stands for none of them."""

    def __init__(self, spec: SaatSpec, feature_width: int) -> None:
        super().__init__()
        roles = ("query", "key", "value") if spec.self_attention else ("value",)
        self.roles = nn.ModuleDict({role: RegionProjection(spec, feature_width) for role in roles})
        self.empty = nn.Parameter(torch.rand(2 * spec.embedding))

    def forward(self, regions: Tensor, boxes: Tensor, mask: Tensor) -> State:
        """The scene (video, region + 1, 2 * embedding), its mask, and what each row is a mixture of."""
        scene = self.roles["value"](regions, boxes)
        mixing = torch.eye(mask.shape[1] + 1, dtype=scene.dtype, device=mask.device).repeat(len(mask), 1, 1)
        if "query" in self.roles:
            queries, keys = self.roles["query"](regions, boxes), self.roles["key"](regions, boxes)
            # With no object at all, the padding attends to itself, and nothing reads the result.
            visible = mask | ~mask.any(1, keepdim=True)
            attention = masked_softmax(queries @ keys.mT / keys.shape[-1] ** 0.5, visible[:, None])
            scene, mixing[:, :-1, :-1] = attention @ scene, attention.detach()
        scene = torch.cat([scene, self.empty.expand(len(scene), 1, -1)], 1)
        return {"scene": scene, "scene_mask": functional.pad(mask, (0, 1), value=True), "mixing": mixing}


class Saat(WordCaptioner):
    spec: SaatSpec

    def __init__(self, spec: SaatSpec, dims: Dims) -> None:
        super().__init__(spec, dims)
        widths, narrow = dict(dims.features), spec.embedding
        self.inputs = nn.ModuleDict({s: FeatureInput(widths[s], spec.feature_dropout) for s in spec.inputs()})
        self.motion = "3d" if spec.has_motion else "2d"
        self.embedding = word_embedding(dims.words, narrow)
        self.output = nn.Linear(spec.width, dims.words)  # for the sentence and the triple alike
        nn.init.uniform_(self.output.weight, -0.1, 0.1)

        self.scene = Scene(spec, widths["regions"])
        self.subject_query = dense(spec, widths["2d"], 2 * narrow)
        self.verb_motion, self.verb_subject = (
            dense(spec, widths[self.motion], narrow),
            dense(spec, narrow, narrow),
        )
        self.object_look, self.object_verb = dense(spec, widths["2d"], narrow), dense(spec, narrow, narrow)
        self.slot = dense(spec, 2 * narrow, spec.width)

        del widths["regions"]
        if spec.category and dims.categories:
            widths["category"] = dims.categories
        self.summary = nn.ModuleDict({name: dense(spec, widths[name], narrow) for name in sorted(widths)})
        self.guidance = (
            AdditiveAttention(narrow, spec.width, spec.attention_width) if spec.verb_guidance else None
        )
        self.lstm = LstmCell((1 + len(widths)) * narrow, spec.width, bias=False)
        self.dropout = nn.Dropout(spec.dropout)

    def encode_scene(self, videos: Videos) -> State:
        """One vector for appearance and one for motion, the scene, and their summary for the decoder."""
        scene_state = {"category": self.category(videos)}
        for stream in {"2d": None, self.motion: None}:
            values, mask, _ = videos.inputs[stream]
            scene_state[stream] = self.inputs[stream](
                masked_mean(values.to(scene_state["category"].dtype), mask)[:, None]
            )[:, 0]
        regions, mask, boxes = videos.inputs["regions"]
        scene_state |= self.scene(self.inputs["regions"](regions), boxes, mask)
        scene_state["summary"] = torch.cat(
            [layer(scene_state[name]) for name, layer in self.summary.items()], 1
        )
        return scene_state

    def predict_triple(self, scene_state: State, labels: Tensor | None = None) -> tuple[Tensor, State]:
        """Log-probabilities (row, slot, word). A slot reads the label of the one before, or its guess."""
        log_probs, attended = [], []
        words: list[Tensor] = []

        def read_scene(query: Tensor) -> Tensor:
            scores = (scene_state["scene"] @ query[..., None]).squeeze(-1) / query.shape[1] ** 0.5
            attended.append(masked_softmax(scores, scene_state["scene_mask"]))
            return weighted_sum(attended[-1], scene_state["scene"])

        def fill_slot(evidence: Tensor) -> Tensor:
            log_probs.append(self.output(self.slot(evidence)).log_softmax(-1))
            word = mask_special_words(log_probs[-1].detach(), position=1).argmax(
                1
            )  # END says that there is none
            if labels is not None:
                label = labels[:, len(words)]
                word = torch.where((label == PAD) | (label == UNKNOWN), word, label)
            words.append(word)
            return self.embedding(word)

        subject = fill_slot(read_scene(self.subject_query(scene_state["2d"])))
        verb = fill_slot(
            torch.cat([self.verb_motion(scene_state[self.motion]), self.verb_subject(subject)], 1)
        )
        fill_slot(read_scene(torch.cat([self.object_look(scene_state["2d"]), self.object_verb(verb)], 1)))
        # A row of the scene may hold mostly other regions than its own, so the weights are traced back.
        named = {
            "triple": torch.stack(words, 1),
            "region_attention": torch.stack(attended, 1) @ scene_state["mixing"],
        }
        return torch.stack(log_probs, 1), {"summary": scene_state["summary"], "verb": verb, **named}

    def encode(self, videos: Videos) -> State:
        return self.predict_triple(self.encode_scene(videos))[1]

    def encode_captions(self, batch: WordBatch) -> tuple[State, Tensor]:
        """Each caption is guided by its own verb, and its triple gives lambda L_svo."""
        log_probs, encoded = self.predict_triple(
            take(self.encode_scene(batch.videos), batch.video_index), batch.triples
        )
        total = functional.nll_loss(
            log_probs.flatten(0, 1), batch.triples.flatten(), ignore_index=PAD, reduction="sum"
        )
        return encoded, self.spec.triple_weight * total / (batch.triples != PAD).sum().clamp_min(1)

    def start(self, encoded: State) -> State:
        zeros = encoded["summary"].new_zeros(len(encoded["summary"]), self.spec.width)
        return {"hidden": zeros, "cell": zeros}

    def advance(self, encoded: State, state: State, word: Tensor) -> State:
        attended = {}
        if self.guidance:
            both = torch.stack([encoded["verb"], word], 1)
            beta = self.guidance(self.guidance.key(both), state["hidden"])
            word, attended["verb_share"] = weighted_sum(beta, both), beta[:, :1]
        hidden, cell = self.lstm(torch.cat([word, encoded["summary"]], 1), (state["hidden"], state["cell"]))
        return {"hidden": hidden, "cell": cell, **attended}

    def predict(self, state: State) -> Tensor:
        return self.output(self.dropout(state["hidden"])).log_softmax(-1)

    def notes(self, encoded: State, words: Sequence[str]) -> list[dict[str, Any]]:
        return [
            {
                "triple": {
                    slot: None if word == END else words[word]
                    for slot, word in zip(SLOTS, triple, strict=True)
                }
            }
            for triple in encoded["triple"].tolist()
        ]
