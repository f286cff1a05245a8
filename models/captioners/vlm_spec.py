"""The settings of `vlm`, the captioner that starts from a pretrained vision-language model."""

from collections.abc import Collection
from dataclasses import Field, dataclass, fields, replace
from typing import Any, Self

from models.backbones.registry import known_backbone
from models.captioners.spec import (
    EMBEDDINGS,
    GROUNDING_STREAM,
    MAX_RATE,
    MAX_SAMPLES,
    MBR_PHASE,
    SEARCH,
    ZERO_SHOT,
    CaptionLength,
    Phase,
    Spec,
    Stream,
    capped,
    no_effect,
    setting,
)

WARMUP = 0.1  # The share of the steps over which the learning rate rises.
MIN_TOKEN_LIMIT = 512  # With max_tokens=0, a caption may always have this many tokens.
SHARED_SETTINGS = (
    "seed",
    "mixed_precision",
    "consensus",
    "length_penalty",
    "samples",
    "neighbours",
    "whole_sentences",
)
# Only fine-tuning reads these settings, and MBR decoding, which needs the training captions.
TRAINING_SETTINGS = (
    "seed min_steps batch_size captions_per_video learning_rate weight_decay clip_norm consensus "
    "samples neighbours whole_sentences"
)


@dataclass(frozen=True, kw_only=True)
class VlmSpec(Spec):
    network = "models.captioners.vlm:Vlm"
    is_word_level = False
    for_images = True
    reads_grids = True
    is_default = False
    search_batch = 32
    caption_prompt = "What is happening? Answer in one short sentence."
    neutral_prompt = "What is shown? Answer in one short sentence."  # It presumes no actor and no action.

    family: str = setting("smolvlm", "Family of the pretrained model, which is also its backbone's name")
    model: str = setting("", "Hub name or folder of a model of that family; empty is the family's smallest")
    frames: int = setting(
        2,
        "Number of evenly spaced frames; with frame_rate, the most that are taken",
        least=1,
        most=MAX_SAMPLES,
    )
    frame_rate: float = setting(0.0, "Frames a second; 0 spaces the frames evenly", most=MAX_RATE)
    merging: float = setting(
        0.5, "Share of a frame's patches that are merged with similar ones, for speed; 0 is none", most=0.75
    )
    prompt: str = setting(
        "",
        "What the model is asked; empty asks for one short sentence",
        form=("(?s).{0,4000}", "Shorten it."),
    )
    max_tokens: int = setting(
        0, "Most tokens in a caption; 0 fits the longest training caption, and at least 512", most=10_000
    )

    rank: int = setting(16, "Rank of the LoRA adapter", least=1, most=4096)
    epochs: int = setting(1, "Epochs of fine-tuning; 0 takes the model as it was pretrained")
    min_steps: int = setting(
        50, "Fewest batches in an epoch; a small data set is repeated to fill them", most=1_000_000
    )
    batch_size: int = setting(2, "Videos in a batch", least=1)
    captions_per_video: int = setting(20, "Captions of each video in a batch", least=1)
    learning_rate: float = setting(5e-4, "Peak learning rate, after the warm-up", least=1e-12)
    weight_decay: float = setting(0.0, "Weight decay, as AdamW defines it")
    clip_norm: float = setting(1.0, "Norm that gradients are clipped to; 0 is no clipping")
    beam_size: int = setting(3, "Beam size; 1 is greedy search", phase=SEARCH, least=1, most=1000)
    grounding_weight: float = setting(
        1.0,
        "Weight of grounding in the choice of a caption; 0 needs no SigLIP, and favours CIDEr",
        phase=MBR_PHASE,
        most=100,
    )
    grounding_frames: int = setting(
        GROUNDING_STREAM.count,
        "Most frames that the choice by grounding looks at",
        phase=MBR_PHASE,
        least=1,
        most=MAX_SAMPLES,
    )

    def __post_init__(self) -> None:
        if not self.epochs:  # Settings that have no effect must not change the fingerprint.
            for name in TRAINING_SETTINGS.split():
                object.__setattr__(self, name, getattr(type(self), name))

    @classmethod
    def settings(cls) -> list[Field[Any]]:
        return [f for f in fields(cls) if f.name in (*VlmSpec.__annotations__, *SHARED_SETTINGS)]

    def with_length_limit(self, longest: CaptionLength) -> Self:
        # A token holds at least one byte, and the chat template may put a space before the caption.
        return replace(self, max_tokens=self.max_tokens or max(MIN_TOKEN_LIMIT, longest.utf8_bytes + 1))

    def untrained(self) -> Self:
        """Return the settings of the model as it was pretrained, which has no adapter and so no rank."""
        return replace(self, epochs=0, rank=VlmSpec.rank)

    # `model` says only where the backbone's weights come from. They count by their content.
    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().as_dict().items() if name != "model"}

    def values_for(self, phases: Collection[str] | None = None) -> dict[str, Any]:
        return {name: value for name, value in super().values_for(phases).items() if name != "model"}

    def inputs(self) -> dict[str, Stream]:
        frames = {"frames": Stream(self.family, "grid", self.frames, self.frame_rate, merging=self.merging)}
        embeddings = replace(GROUNDING_STREAM, count=self.grounding_frames)
        return frames | ({EMBEDDINGS: embeddings} if self.is_grounded else {})

    @property
    def is_grounded(self) -> bool:
        """Whether grounding chooses among candidates, which are MBR's samples or zero-shot answers."""
        return bool(self.grounding_weight and (self.samples or not (self.epochs or self.prompt)))

    def pretrained_backbones(self) -> dict[str, str]:
        return {self.family: self.model}

    def needed_splits(self) -> tuple[str, ...]:
        return ("train",) if self.epochs else ()

    def own_phases(self) -> list[Phase]:
        # The rate ends at 0, so the last weights are the ones to keep, and no validation split is needed.
        lora = Phase(
            "lora", epochs=self.epochs, learning_rate=self.learning_rate, warmup=WARMUP, keep_best=False
        )
        return [lora] if self.epochs else []

    def variants(self) -> dict[str, str]:
        return {ZERO_SHOT: "lora"} if self.epochs else {}

    def remarks(self) -> dict[str, str]:
        remarks = super().remarks()
        if self.frame_rate:
            remarks["frame_rate"] = capped(self.frame_rate, "frames", self.frames)
        if not self.epochs:
            remarks |= no_effect(TRAINING_SETTINGS, "epochs is 0")
        if self.is_grounded and not self.epochs:
            remarks |= no_effect("beam_size length_penalty", "grounding chooses among greedy answers")
        if self.grounding_weight and not self.is_grounded:
            remarks |= no_effect("grounding_weight", "beam search gives only one candidate")
        if not self.is_grounded:
            remarks |= no_effect("grounding_frames", "grounding chooses no caption")
        return remarks

    def check(self) -> str:
        if not ((backbone := known_backbone(self.family)) and backbone.has_language):
            return f"'{self.family}' is not a family of vision-language models. Set family={VlmSpec.family}"
        return ""
