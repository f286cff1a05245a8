"""How a captioner declares its settings, the features that it reads and the way it is trained.

Nothing here imports torch, so that a run can be planned in a moment.
"""

import re
from collections.abc import Collection
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

from models.backbones.registry import known_backbone
from models.plugins import Plugin

WEIGHTS_FILE = "weights.safetensors"
SEARCH = "search"  # A setting with this in place of a phase changes only beam search, and retrains nothing.
MBR_PHASE = "choice"  # The last phase of a captioner with MBR decoding, which builds its datastore.
ZERO_SHOT = "zero-shot"  # The variant of a pretrained captioner that is not fine-tuned.
SOUNDS = 4  # The default for the most segments of a video's sound that are read.
MIN_WORD_LIMIT = 30  # With max_words=0, a caption may always have this many words.
GRID_LAYERS = frozenset({"grid", "conv5"})  # The samples of these layers have a cell axis.

# Upper limits, far past any use, so that a typing error is refused before it fills the memory.
MAX_SAMPLES, MAX_RATE, MAX_PIXELS, MAX_CELLS, MAX_WIDTH = 10_000, 1000, 8192, 256, 65_536


def setting(default: Any, doc: str, *, phase: str = "", **limits: Any) -> Any:
    """Return a field that users can set.

    `phase` is the first phase of training that it changes, and so the first that a new value does again.
    `limits` are `choices`, a `form` (a pattern and its advice), or `least` (0 unless given) and `most`.
    """
    return field(default=default, metadata={"doc": doc, "phase": phase, **limits})


def listed(text: str) -> list[str]:
    """Return the names in a setting such as marn+saat. Commas and spaces part them too."""
    return re.findall(r"[^+,\s]+", text)


def layer_of(backbone: str, layer: str) -> str:
    """Return the layer that a setting means, where "auto" is the backbone's first."""
    if layer != "auto":
        return layer
    return known.layers[0] if (known := known_backbone(backbone)) else "pooled"


def no_effect(names: str, cause: str) -> dict[str, str]:
    """Return a remark for each of some settings, for `Spec.remarks`."""
    return dict.fromkeys(names.split(), f"has no effect, since {cause}")


def capped(rate: float, setting: str, count: int) -> str:
    """Return the remark on a sampling rate, which holds only until a video has `count` samples."""
    return (
        f"is capped by {setting}={count}: a video of more than {count / rate:.3g} s gets {count} evenly "
        f"spaced samples. Raise {setting} to keep the rate"
    )


@dataclass(frozen=True)
class Stream:
    """One kind of feature: a layer of a backbone, on some frames or clips of each video."""

    backbone: str
    layer: str = "pooled"
    count: int = 1  # Frames or clips; with a rate, the most that are taken.
    rate: float = 0.0  # Frames or clips a second; 0 spaces `count` of them evenly.
    size: int = 0  # The height of the crop in pixels; 0 is the size that the weights were trained at.
    parts: int = 0  # cells along a grid's side, or regions kept; 0 is all of them
    clip_frames: int = 0  # 0, here and below, is what the weights were trained with
    clip_stride: int = 0
    clip_rate: float = 0.0
    merging: float = 0.0  # The share of a frame's patches that a vision half merges with similar ones.


# SigLIP's embeddings of frames, which captions are grounded in. With 8 frames, they are no truer.
EMBEDDING_BACKBONE = "siglip-base"
GROUNDING_STREAM = Stream(EMBEDDING_BACKBONE, "pooled", count=4, rate=0.5)
EMBEDDINGS = "grounding embeddings"  # A captioner's input of this name serves its decoding, not its network.


@dataclass(frozen=True)
class Phase:
    """One resumable part of a captioner's training. It starts from the weights of the phase before it."""

    name: str
    # "fit" minimises a loss, "memory" builds a word memory, "tune" tries `options` on the validation split,
    # "validate" only scores, "join" makes one network of an ensemble's members, and "datastore" prepares MBR
    kind: str = "fit"
    objective: str = "loss"  # The loss that `forward` is asked for, or the buffer that is tuned.
    epochs: int = 0
    learning_rate: float = 0.0
    trains: tuple[str, ...] = ()  # The sub-modules that learn; all of them if none is named.
    adds: tuple[str, ...] = ()  # The parts of the network that earlier phases know nothing of.
    variant: str = ""  # The form of the network that is validated.
    every_caption: bool = True  # If false, an epoch has every video once, with only some captions.
    keep_best: bool = True  # Whether to keep the epoch with the best validation CIDEr, or the last.
    options: tuple[float, ...] = ()
    criterion: str = ""  # The objective whose validation loss picks an option. By default CIDEr does.
    warmup: float = 0.0  # The share of the steps over which the rate rises. It then falls linearly to 0.


@dataclass(frozen=True, kw_only=True)
class FrameSettings:
    backbone: str = setting("resnet50", "2D backbone")
    layer: str = setting(
        "auto", "Layer of the 2D backbone that gives one vector a frame; auto is its usual one"
    )
    frames: int = setting(
        6,
        "Number of evenly spaced frames; with frame_rate, the most that are taken",
        least=1,
        most=MAX_SAMPLES,
    )
    frame_rate: float = setting(0.0, "Frames a second; 0 spaces the frames evenly", most=MAX_RATE)
    frame_size: int = setting(0, "Height of a frame in pixels; 0 is the backbone's own", most=MAX_PIXELS)

    def frame_stream(self, layer: str = "", parts: int = 0) -> Stream:
        layer = layer or layer_of(self.backbone, self.layer)
        return Stream(self.backbone, layer, self.frames, self.frame_rate, self.frame_size, parts)

    def frame_remarks(self) -> dict[str, str]:
        return {"frame_rate": capped(self.frame_rate, "frames", self.frames)} if self.frame_rate else {}


@dataclass(frozen=True, kw_only=True)
class ClipSettings:
    motion_backbone: str = setting("inflated-resnet18", "3D backbone, or none")
    motion_layer: str = setting(
        "auto", "Layer of the 3D backbone that gives one vector a clip; auto is its usual one"
    )
    clips: int = setting(
        2,
        "Number of evenly spaced clips; with clips_a_second, the most that are taken",
        least=1,
        most=MAX_SAMPLES,
    )
    clips_a_second: float = setting(0.0, "Clips a second; 0 spaces the clips evenly", most=MAX_RATE)
    clip_size: int = setting(0, "Height of a clip in pixels; 0 is the backbone's own", most=MAX_PIXELS)
    clip_frames: int = setting(0, "Frames in a clip; 0 is the backbone's own, mostly 16", most=MAX_SAMPLES)
    clip_stride: int = setting(0, "Stride between a clip's frames; 0 is the backbone's own", most=MAX_SAMPLES)
    clip_rate: float = setting(0.0, "Frames a second within a clip, in place of clip_stride", most=MAX_RATE)

    @property
    def has_motion(self) -> bool:
        return self.motion_backbone != "none"

    def clip_stream(self, layer: str = "", parts: int = 0) -> Stream:
        sampling = (self.clips, self.clips_a_second, self.clip_size, parts)
        within = (self.clip_frames, self.clip_stride, self.clip_rate)
        layer = layer or layer_of(self.motion_backbone, self.motion_layer)
        return Stream(self.motion_backbone, layer, *sampling, *within)

    def clip_remarks(self) -> dict[str, str]:
        remarks = no_effect("clip_stride", "clip_rate takes its place") if self.clip_rate else {}
        if self.clips_a_second:
            remarks["clips_a_second"] = capped(self.clips_a_second, "clips", self.clips)
        if not self.has_motion:
            names = "motion_layer clips clips_a_second clip_size clip_frames clip_stride clip_rate"
            remarks |= no_effect(names, "motion_backbone is none")
        return remarks


@dataclass(frozen=True, kw_only=True)
class Spec:
    """The settings that all captioners have, and what each must say of itself."""

    network: ClassVar[str] = ""  # "module:Class", imported when it is first needed
    is_word_level: ClassVar[bool] = True  # Whether it is a WordCaptioner, which needs the run's vocabulary.
    for_images: ClassVar[bool] = False
    reads_grids: ClassVar[bool | None] = False  # Whether it reads grids or vectors. None means either.
    needs_triples: ClassVar[bool] = False
    is_default: ClassVar[bool] = True  # Whether a run that names no captioners trains it.
    search_batch: ClassVar[int] = 128  # videos captioned at once. Their sentences end at different times

    plugin: Plugin | None = None  # This is not a setting. reelcap fills it in for a plug-in.

    width: int = setting(256, "Hidden size of the decoder", least=1, most=MAX_WIDTH)
    embedding: int = setting(
        256, "Size of the word embeddings and of the projected features", least=1, most=MAX_WIDTH
    )
    attention_width: int = setting(128, "Hidden size of additive attention", least=1, most=MAX_WIDTH)
    dropout: float = setting(0.5, "Dropout inside the network", most=0.99)
    feature_dropout: float = setting(0.5, "Dropout on the backbones' features", most=0.99)
    standardise: bool = setting(True, "Standardise features by the training split's mean and deviation")
    max_words: int = setting(
        0, "Most words in a caption; 0 fits the longest training caption, and at least 30", most=10_000
    )

    seed: int = setting(1, "Seed of the initial weights, the batches and dropout")
    epochs: int = setting(6, "Most epochs to train; an epoch has every training caption once", least=1)
    patience: int = setting(4, "Epochs with no better validation CIDEr before early stopping", least=1)
    keep_last: bool = setting(
        False, "Keep the last epoch's weights, not those with the best validation CIDEr"
    )
    min_steps: int = setting(
        60, "Fewest batches in an epoch; a small data set is repeated to fill them", most=1_000_000
    )
    batch_size: int = setting(32, "Videos in a batch", least=1)
    captions_per_video: int = setting(4, "Captions of each video in a batch", least=1)
    optimiser: str = setting("adamw", "Optimiser: adamw or rmsprop", choices=("adamw", "rmsprop"))
    learning_rate: float = setting(2e-3, "Initial learning rate", least=1e-12)
    halve_every: int = setting(3, "Epochs over which the learning rate halves; 0 keeps it constant")
    weight_decay: float = setting(0.05, "Weight decay, as the optimiser defines it")
    clip_norm: float = setting(5.0, "Norm that gradients are clipped to; 0 is no clipping")
    mixed_precision: bool = setting(
        True, "Use mixed precision on CUDA, and from a width of 512 on a CPU that has bfloat16"
    )
    consensus: bool = setting(False, "Weight each caption by its CIDEr-D against the video's other captions")
    label_smoothing: float = setting(0.0, "Label smoothing of the cross-entropy", most=1)
    averaging: float = setting(0.0, "Span in epochs of an EMA of the weights; 0 keeps no EMA")

    self_critical_epochs: int = setting(
        0, "Epochs of self-critical training (SCST) on CIDEr-D, after the other phases", phase="self-critical"
    )
    self_critical_rate: float = setting(
        5e-5, "Learning rate of self-critical training", phase="self-critical", least=1e-12
    )

    beam_size: int = setting(5, "Beam size; 1 is greedy search", phase=SEARCH, least=1, most=1000)
    length_penalty: float = setting(
        1.0, "Beams rank by log-probability / length ** length_penalty", phase=SEARCH, most=9
    )

    samples: int = setting(
        0,
        "Number of samples for MBR decoding; 0 uses beam search alone",
        phase=MBR_PHASE,
        most=100_000,
    )
    neighbours: int = setting(
        0, "Nearest training items whose captions also serve as MBR's references", phase=MBR_PHASE
    )
    whole_sentences: bool = setting(
        False,
        "Have MBR prefer a whole sentence, if enough training captions are English sentences",
        phase=MBR_PHASE,
    )

    @classmethod
    def settings(cls) -> list[Field[Any]]:
        """Return the fields that users can set."""
        skipped = () if cls.is_word_level else ("self_critical_epochs", "self_critical_rate")
        return [f for f in fields(cls) if f.name not in ("plugin", *skipped)]

    def as_dict(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in self.settings()}

    def with_length_limit(self, longest: "CaptionLength") -> Self:
        """Return the settings with an automatic limit on a caption's length replaced by its value."""
        return replace(self, max_words=self.max_words or max(MIN_WORD_LIMIT, longest.words))

    def members(self) -> dict[str, "Member"]:
        """Return an ensemble's members. Each is trained by itself, before any phase of the ensemble's own."""
        return {}

    def inputs(self) -> dict[str, Stream]:
        """Return the features that the network reads, by the names that it knows them by."""
        raise NotImplementedError

    def pretrained_backbones(self) -> dict[str, str]:
        """Return each backbone whose folder the network reads, with its weights' source or ""."""
        return {}

    def needed_splits(self) -> tuple[str, ...]:
        """Return the splits that training needs. It validates whenever there is a `val` split."""
        return ("train", "val")

    def own_phases(self) -> list[Phase]:
        """Return the phases of its training, which may be none."""
        return [Phase("cross-entropy", epochs=self.epochs, learning_rate=self.learning_rate)]

    def variants(self) -> dict[str, str]:
        """Other forms of the network to report beside it, each with the phase whose weights it takes."""
        return {}

    def check(self) -> str:
        """Return what is wrong with these settings taken together, if anything is."""
        return ""

    def remarks(self) -> dict[str, str]:
        """Return a remark for each setting that another one caps or makes ineffective."""
        remarks = self.frame_remarks() if isinstance(self, FrameSettings) else {}
        remarks |= self.clip_remarks() if isinstance(self, ClipSettings) else {}
        if not self.samples:
            remarks |= no_effect("neighbours whole_sentences", "samples is 0")
        if not self.self_critical_epochs:
            remarks |= no_effect("self_critical_rate", "self_critical_epochs is 0")
        if self.beam_size == 1:
            remarks |= no_effect("length_penalty", "beam_size is 1")
        if self.keep_last:
            remarks |= no_effect("patience", "keep_last trains every epoch")
        return remarks

    def check_inputs(self) -> str:
        """Return what is wrong with the chosen backbones and layers, if anything is."""
        for name, stream in self.inputs().items():
            if name != EMBEDDINGS and self.reads_grids not in (None, stream.layer in GRID_LAYERS):
                wanted = "a grid" if self.reads_grids else "one vector a sample"
                return f"it reads {wanted}, which the layer '{stream.layer}' is not. Choose another layer"
        if self.samples and all(stream.layer == "pixels" for stream in self.inputs().values()):
            return "samples needs a network's features, and it reads only pixels. Choose another backbone"
        return ""

    def phases(self) -> list[Phase]:
        """Return all the training phases, including those that the shared settings add."""
        self_critical = Phase(
            "self-critical",
            objective="self_critical_loss",
            epochs=self.self_critical_epochs,
            learning_rate=self.self_critical_rate,
            every_caption=False,
        )
        phases = self.own_phases() + ([self_critical] if self.self_critical_epochs else [])
        mbr = [Phase(MBR_PHASE, kind="datastore")] if self.samples else []
        return (phases or [Phase("untrained", kind="validate")]) + mbr

    def values_for(self, phases: Collection[str] | None = None) -> dict[str, Any]:
        """Return the settings that affect the named phases, or else all of them. They are its fingerprint."""
        if phases and MBR_PHASE in phases:  # The MBR phase runs beam search too.
            phases = None
        values = {
            f.name: getattr(self, f.name)
            for f in self.settings()
            if phases is None or f.metadata.get("phase", "") in ("", *phases)
        }
        return values | ({"plugin": self.plugin.source} if self.plugin else {})


class CaptionLength(NamedTuple):
    words: int = 0
    utf8_bytes: int = 0


class Member(NamedTuple):
    captioner: str
    spec: Spec
