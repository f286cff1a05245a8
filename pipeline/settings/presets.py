"""Presets: named layers of settings over the defaults."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from data.corpus import Corpus
from data.media import is_image
from pipeline.settings.paper import paper_preset

Preset = dict[str, object]

FINETUNE = "finetune"
FEW_ITEMS = 30  # Scores on fewer items are mostly noise, and their bootstrap intervals are too narrow.
MBR_WORDS = 30  # `finetune` uses MBR up to this mean caption length. Longer samples seldom agree.
MANY_CAPTIONS = 5  # With at least this many captions per clip, MBR draws more samples.
INT8: Preset = {"precision": "int8"}  # `finetune`, the pretrained captioner and the index start from this.
GROUNDED: Preset = {"grounding": True}
TRIAL: Preset = {"min_steps": 10}  # Without this, a few items under --limit would train as long as many.


@dataclass(frozen=True)
class DataKind:
    """The properties of a data set that a preset may depend on, as a paper's hyperparameters do."""

    format: str = ""
    is_images: bool = False
    clips: int = 0  # The number of captioned items in the training split.
    captions: int = 0  # The number of training captions.
    held_out: int = 0  # The number of captioned items in the other splits.
    has_own_splits: bool = True
    words: int = 0  # The number of words in the training captions.

    @classmethod
    def of(cls, corpus: Corpus) -> "DataKind":
        captioned = [item for item in corpus.items if item.captions]
        counts = [len(item.captions) for item in captioned if item.split == "train"]
        is_images = all(is_image(Path(item.media)) for item in corpus.items)
        sizes = (len(counts), sum(counts), len(captioned) - len(counts))
        words = sum(caption.count(" ") + 1 for item in corpus.split("train") for caption in item.captions)
        return cls(corpus.format, is_images, *sizes, corpus.has_own_splits, words)

    @property
    def is_tiny(self) -> bool:
        """Whether the splits that reelcap made hold out too few items to choose or score on."""
        return not self.has_own_splits and self.held_out < FEW_ITEMS


def for_each(captioners: str, **values: object) -> Preset:
    return {f"{name}.{key}": value for name in captioners.split() for key, value in values.items()}


DEMO: Preset = {
    "backbone": "resnet18",
    "frames": 4,
    "frame_size": 96,
    "clips": 1,
    "clip_size": 64,
    "clip_frames": 8,
    "clip_stride": 2,
    "width": 96,
    "embedding": 96,
    "attention_width": 48,
    "dropout": 0.1,
    "feature_dropout": 0.2,
    "learning_rate": 4e-3,
    "epochs": 4,
    "halve_every": 2,
    "batch_size": 24,
    "captions_per_video": 2,
    "beam_size": 3,
    "marn.memory_width": 32,
    "saat.detector": "cells",
    "saat.detector_size": 96,
    "saat.regions": 9,
    "picknet.frames": 12,
    "picknet.beam_size": 1,
    "picknet.picker_width": 32,
    "picknet.picker_epochs": 1,
    "picknet.min_picks": 2,
    "picknet.max_picks": 5,
    "picknet.adaptation_epochs": 2,
    "picknet.adaptation_rate": 1e-3,
}


# All captioners of a preset read the same backbones, so that its table compares the captioners alone.
FEATURES: Preset = {"backbone": "siglip-base", "motion_backbone": "xclip-base"}

CPU: Preset = {
    **FEATURES,
    **INT8,
    "frames": 8,
    "clips": 1,
    "consensus": True,
    # The last average is kept, since a few dozen validation clips often choose an earlier and worse one.
    **for_each("cam-rnn marn saat picknet", zipf_start=True, averaging=1, keep_last=True),
    **for_each("cam-rnn", epochs=4, halve_every=4, dropout=0.3, normalise=True, motion_weight=0.25),
    **for_each("marn", epochs=4, dropout=0.3, normalise=True, memory_epochs=3),
    **for_each("saat", epochs=4, halve_every=4, dropout=0.1, feature_dropout=0.3),
    **for_each("saat", detector_size=224, triple_weight=0.3, predicted_verbs=1),
    **for_each("picknet", halve_every=4, dropout=0.1, feature_dropout=0.3, normalise=True, category=True),
    **for_each("picknet", subsets=True, scheduled_sampling=0, adaptation_epochs=1, beam_size=5),
    **for_each("picknet", min_picks=2, max_picks=4),
    **for_each("sat-soft sat-hard", grid=4, batch_size=20, captions_per_video=5, length_penalty=0.5),
    **for_each("sat-soft sat-hard", dropout=0.3, feature_dropout=0.3, averaging=1, label_smoothing=0.1),
}

GPU: Preset = {
    **FEATURES,
    "precision": "float16",
    "cache_gb": 16,
    "slurm.gpus": 1,
    "slurm.cpus": 8,
    "slurm.memory": "32GB",
    "frames": 28,
    "clips": 4,
    "width": 512,
    "embedding": 512,
    "attention_width": 256,
    "batch_size": 64,
    "learning_rate": 4e-4,
    "epochs": 40,
    "halve_every": 10,
    "patience": 8,
    "cam-rnn.grid": 4,
    "marn.memory_width": 256,
    "marn.memory_epochs": 10,
    "marn.memory_rate": 1e-3,
    "saat.self_critical_epochs": 20,
    "picknet.picker_width": 1024,
    "picknet.picker_epochs": 20,
    "picknet.adaptation_epochs": 10,
    "picknet.adaptation_rate": 1e-4,
}


def best(data: DataKind) -> Preset:
    by_media = (
        {"frames": 1, "cells": 4, "epochs": 6} if data.is_images else {"frames": 6, "cells": 2, "epochs": 4}
    )
    return {
        **CPU,
        **GROUNDED,
        "precision": "float32",
        **for_each("transformer", motion_backbone="none", **by_media),
        **for_each("transformer", averaging=1, keep_last=True, halve_every=0, consensus=False),
        **for_each("transformer", feature_dropout=0.3, batch_size=20, captions_per_video=5),
        **for_each("best", of="transformer+transformer", samples=150, neighbours=64),
    }


def finetune(data: DataKind) -> Preset:
    preset: Preset = {"vlm.frames": 1} if data.is_images else {}
    if data.clips and data.words <= MBR_WORDS * data.captions:
        samples = 48 if data.captions >= MANY_CAPTIONS * data.clips else 24
        preset |= for_each("vlm", samples=samples, neighbours=64, whole_sentences=True)
    return preset


def finetune_rule(data: DataKind) -> str:
    """Say what `finetune` chooses for this data set, and why."""
    chosen = ", ".join(f"{key}={value}".lower() for key, value in finetune(data).items())
    choice = f"sets {chosen}" if chosen else "keeps the defaults"
    return (
        f"The preset finetune decodes captions of up to {MBR_WORDS} words by MBR, with more samples from "
        f"{MANY_CAPTIONS} captions an item on, and longer ones by beam search. These "
        f"{'images' if data.is_images else 'clips'} have {data.captions / data.clips:.1f} each, of "
        f"{data.words / data.captions:.0f} words, so it {choice}."
    )


PRESETS: dict[str, Callable[[DataKind], Preset]] = {
    "demo": lambda _: DEMO,
    "cpu": lambda _: CPU,
    "gpu": lambda _: GPU,
    "paper": lambda data: paper_preset(data.format),
    "best": best,
    FINETUNE: lambda data: INT8 | GROUNDED | finetune(data),
}
PRESET_CAPTIONERS = {"best": "best", FINETUNE: "vlm"}  # These presets have a default captioner.
