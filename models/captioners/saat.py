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
    start_at_zipf,
    weighted_sum,
    word_embedding,
)
from models.captioners.paper_specs import SaatSpec
from models.captioners.search import mask_special_words
from models.captioners.word_level import WordCaptioner

SLOTS = ("subject", "verb", "object")


def dense(spec: SaatSpec, in_width: int, out_width: int) -> nn.Module:
    """Return the layer that the paper's equations call F."""
    return nn.Sequential(nn.Linear(in_width, out_width), nn.ReLU(), nn.Dropout(spec.dropout))


class RegionProjection(nn.Module):
    """Concatenates the projections of a region's features and of its box: [F(region); F(box)]."""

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
        """Return the scene (video, region + 1, 2 * embedding), its mask and each row's weights on regions."""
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
        widths, embed_width = dict(dims.features), spec.embedding
        self.inputs = nn.ModuleDict({s: FeatureInput(widths[s], spec.feature_dropout) for s in spec.inputs()})
        self.motion = "3d" if spec.has_motion else "2d"
        self.embedding = word_embedding(dims.words, embed_width)
        self.output = nn.Linear(spec.width, dims.words)  # The sentence and the triple share this layer.
        nn.init.uniform_(self.output.weight, -0.1, 0.1)
        if spec.zipf_start:
            start_at_zipf(self.output)

        self.scene = Scene(spec, widths["regions"])
        self.subject_query = dense(spec, widths["2d"], 2 * embed_width)
        self.verb_motion = dense(spec, widths[self.motion], embed_width)
        self.verb_subject = dense(spec, embed_width, embed_width)
        self.object_look = dense(spec, widths["2d"], embed_width)
        self.object_verb = dense(spec, embed_width, embed_width)
        self.slot = dense(spec, 2 * embed_width, spec.width)

        del widths["regions"]
        if spec.category and dims.categories:
            widths["category"] = dims.categories
        self.summary = nn.ModuleDict(
            {name: dense(spec, widths[name], embed_width) for name in sorted(widths)}
        )
        self.guidance = (
            AdditiveAttention(embed_width, spec.width, spec.attention_width) if spec.verb_guidance else None
        )
        self.lstm = LstmCell((1 + len(widths)) * embed_width, spec.width, bias=False)
        self.dropout = nn.Dropout(spec.dropout)

    def encode_scene(self, videos: Videos) -> State:
        """Return the pooled appearance and motion, the scene, and a summary of the video for the decoder."""
        scene_state = {"category": self.category(videos)}
        for stream in dict.fromkeys(["2d", self.motion]):
            values, mask, _ = videos.inputs[stream]
            pooled = masked_mean(values.to(scene_state["category"].dtype), mask)
            scene_state[stream] = self.inputs[stream](pooled[:, None])[:, 0]
        regions, mask, boxes = videos.inputs["regions"]
        scene_state |= self.scene(self.inputs["regions"](regions), boxes, mask)
        summaries = [layer(scene_state[name]) for name, layer in self.summary.items()]
        return scene_state | {"summary": torch.cat(summaries, 1)}

    def predict_triple(self, scene_state: State, labels: Tensor | None = None) -> tuple[Tensor, State]:
        """Return the triple's log-probabilities, (row, slot, word), and the decoder's encoded input.

        Each slot is conditioned on the previous slot's label, or on its prediction where there is no label.
        """
        log_probs, attended = [], []
        words: list[Tensor] = []

        def read_scene(query: Tensor) -> Tensor:
            scores = (scene_state["scene"] @ query[..., None]).squeeze(-1) / query.shape[1] ** 0.5
            attended.append(masked_softmax(scores, scene_state["scene_mask"]))
            return weighted_sum(attended[-1], scene_state["scene"])

        def fill_slot(evidence: Tensor) -> Tensor:
            log_probs.append(self.output(self.slot(evidence)).log_softmax(-1))
            # END is allowed here, and means that the slot is empty.
            word = mask_special_words(log_probs[-1].detach(), position=1).argmax(1)
            if labels is not None:
                label = labels[:, len(words)]
                word = torch.where((label == PAD) | (label == UNKNOWN), word, label)
            words.append(word)
            return self.embedding(word)

        subject = fill_slot(read_scene(self.subject_query(scene_state["2d"])))
        motion = self.verb_motion(scene_state[self.motion])
        verb = fill_slot(torch.cat([motion, self.verb_subject(subject)], 1))
        fill_slot(read_scene(torch.cat([self.object_look(scene_state["2d"]), self.object_verb(verb)], 1)))
        encoded = {"summary": scene_state["summary"], "verb": verb, "triple": torch.stack(words, 1)}
        # Self-attention mixes the regions, so attention on the scene's rows is traced back to the regions.
        encoded["region_attention"] = torch.stack(attended, 1) @ scene_state["mixing"]
        return torch.stack(log_probs, 1), encoded

    def encode(self, videos: Videos) -> State:
        return self.predict_triple(self.encode_scene(videos))[1]

    def encode_captions(self, batch: WordBatch) -> tuple[State, Tensor]:
        """Encode each caption with a verb to guide it, and return the triples' loss lambda L_svo with it."""
        scene_state = take(self.encode_scene(batch.videos), batch.video_index)
        log_probs, encoded = self.predict_triple(scene_state, batch.triples)
        if self.spec.verb_guidance and self.spec.predicted_verbs:
            with torch.no_grad():
                predicted = self.predict_triple(scene_state)[1]["triple"][:, SLOTS.index("verb")]
            is_predicted = torch.rand(len(predicted), 1, device=predicted.device) < self.spec.predicted_verbs
            encoded["verb"] = torch.where(is_predicted, self.embedding(predicted), encoded["verb"])
        labels = batch.triples.flatten()
        total = functional.nll_loss(log_probs.flatten(0, 1), labels, ignore_index=PAD, reduction="sum")
        return encoded, self.spec.triple_weight * total / (labels != PAD).sum().clamp_min(1)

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
        rows = [[None if word == END else words[word] for word in row] for row in encoded["triple"].tolist()]
        return [{"triple": dict(zip(SLOTS, triple, strict=True))} for triple in rows]
