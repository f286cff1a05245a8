"""Each captioner's settings, inputs and links of training. The defaults are sized for a laptop."""

import re
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any

from models.backbones.registry import BACKBONES
from models.captioners.spec import (
    CHOICE,
    SEARCH,
    SOUNDS,
    ClipSettings,
    FrameSettings,
    Link,
    Member,
    Spec,
    Stream,
    layer_of,
    setting,
)

CAM_FORMS = ("none-rnn", "frame-rnn", "visual-rnn", "vt-rnn", "cam-rnn")  # each adds one part
STREAM = re.compile(r"(?P<backbone>[\w./-]+)(:(?P<layer>\w+))?(@(?P<size>[0-9]+))?")


def listed(text: str) -> list[str]:
    """The names in a setting such as marn+saat. Commas and spaces part them too."""
    return re.findall(r"[^+,\s]+", text)


@dataclass(frozen=True, kw_only=True)
class StartSettings:
    normalise: bool = setting(False, "put projected features through a layer norm", extra=True)
    zipf_start: bool = setting(False, "start the output's bias at Zipf's law", extra=True)


@dataclass(frozen=True, kw_only=True)
class CamRnnSpec(StartSettings, Spec, ClipSettings, FrameSettings):
    network = "models.captioners.cam_rnn:CamRnn"

    grid: int = setting(3, "regions along a frame's side; 0 is the backbone's own grid")
    form: str = setting("cam-rnn", f"the paper's ablations: {', '.join(CAM_FORMS)}", choices=CAM_FORMS)
    phrase_length: int = setting(3, "S, the longest phrase that is attended to", least=1)
    motion_weight: float = setting(0.5, "the 3D model's share of each word", link="fusion", most=1)

    def inputs(self) -> dict[str, Stream]:
        motion = {"3d": self.clip_stream("grid", self.grid)} if self.has_motion else {}
        return {"2d": self.frame_stream("grid", self.grid), **motion}

    def own_links(self) -> list[Link]:
        streams = [
            Link(
                name,
                epochs=self.epochs,
                learning_rate=self.learning_rate,
                trains=(f"members.{name}",),
                variant=name,
            )
            for name in self.inputs()
        ]
        return [*streams, Link("fusion", kind="validate")] if self.has_motion else streams

    def variants(self) -> dict[str, str]:
        return {"2d": "2d", "3d": "3d"} if self.has_motion else {}


@dataclass(frozen=True, kw_only=True)
class MarnSpec(StartSettings, Spec, ClipSettings, FrameSettings):
    network = "models.captioners.marn:Marn"

    cell: str = setting("gru", "gru or lstm", choices=("gru", "lstm"))
    coherence: float = setting(0.1, "beta, the weight of the attention-coherent loss")
    top_k: int = setting(
        3, "k, the frames and clips remembered at each use of a word", link="memory", least=1
    )
    memory_context: bool = setting(True, "read each word's visual context", link="memory-decoder")
    memory_embedding: bool = setting(True, "read each word's embedding", link="memory-decoder")
    memory_category: bool = setting(True, "read each word's categories", link="memory-decoder")
    memory_width: int = setting(64, "of the memory decoder", link="memory-decoder", least=1)
    memory_epochs: int = setting(2, "of the memory decoder", link="memory-decoder", least=1)
    memory_rate: float = setting(4e-3, "its learning rate", link="memory-decoder", least=1e-12)
    mix: float | None = setting(None, "lambda, the memory's share; auto asks validation", link="mix", most=1)

    def inputs(self) -> dict[str, Stream]:
        return {"2d": self.frame_stream(), **({"3d": self.clip_stream()} if self.has_motion else {})}

    def own_links(self) -> list[Link]:
        mixes = tuple(tenths / 10 for tenths in range(11)) if self.mix is None else (self.mix,)
        return [
            Link("base", epochs=self.epochs, learning_rate=self.learning_rate, variant="base"),
            Link("memory", kind="memory", adds=("memory",)),
            Link(
                "memory-decoder",
                objective="memory_loss",
                epochs=self.memory_epochs,
                learning_rate=self.memory_rate,
                trains=("memory_decoder",),
                adds=("memory_decoder",),
                variant="memory",
            ),
            Link("mix", kind="choose", objective="mix", adds=("mix",), options=mixes),
        ]

    def variants(self) -> dict[str, str]:
        return {"base": "base"}

    def check(self) -> str:
        if self.memory_context or self.memory_embedding or self.memory_category:
            return ""
        return "the memory has no part left. Keep one, and set mix=0 for the base decoder alone"


@dataclass(frozen=True, kw_only=True)
class SaatSpec(Spec, ClipSettings, FrameSettings):
    network = "models.captioners.saat:Saat"
    needs_triples = True

    detector: str = setting("detr", "what finds objects in the centre frame")
    detector_size: int = setting(0, "the height of that frame in pixels; 0 is the detector's own")
    regions: int = setting(10, "K, the best objects that are kept", least=1)
    triple_weight: float = setting(1.0, "lambda, the weight of the subject-verb-object loss")
    verb_guidance: bool = setting(True, "mix the verb into the decoder's input")
    boxes: bool = setting(True, "read where the objects are")
    self_attention: bool = setting(True, "let the objects attend to one another")
    category: bool = setting(True, "read the video's category, where the data set has them")

    def inputs(self) -> dict[str, Stream]:
        regions = Stream(self.detector, "regions", size=self.detector_size, parts=self.regions)
        motion = {"3d": self.clip_stream()} if self.has_motion else {}
        return {"2d": self.frame_stream(), **motion, "regions": regions}


@dataclass(frozen=True, kw_only=True)
class PickNetSpec(StartSettings, Spec, FrameSettings):
    network = "models.captioners.picknet:PickNet"

    backbone: str = setting("resnet18", "the 2D network")
    frames: int = setting(30, "evenly spaced frames to pick from", least=1)
    beam_size: int = setting(1, "1 is greedy, as in the paper", link=SEARCH, least=1)
    category: bool = setting(False, "read the video's category: the paper's +C")
    scheduled_sampling: float = setting(0.25, "the share of its own words that it is fed by the end", most=1)
    subsets: bool = setting(False, "supervise on random subsets of the frames, of every size", extra=True)

    picker_width: int = setting(128, "of the picker's hidden layer", link="reinforcement", least=1)
    picker_epochs: int = setting(4, "of reinforcement", link="reinforcement", least=1)
    picker_rate: float = setting(3e-4, "its learning rate", link="reinforcement", least=1e-12)
    min_picks: int = setting(3, "N_min", link="reinforcement", least=1)
    max_picks: int = setting(7, "tau, which N_max shrinks to", link="reinforcement", least=1)
    penalty: float = setting(1.0, "outside those limits the reward is minus this", link="reinforcement")
    language_reward: float = setting(1.0, "lambda_l, the weight of CIDEr-D", link="reinforcement")
    diversity_reward: float = setting(0.1, "lambda_v, the weight of visual diversity", link="reinforcement")
    diversity: str = setting(
        "cosine", "cosine or deviation", link="reinforcement", choices=("cosine", "deviation")
    )
    calibrate: bool = setting(True, "pick as many frames in use as in training", link="reinforcement")
    adaptation_epochs: int = setting(2, "of training both together", link="adaptation", least=1)
    adaptation_rate: float = setting(3e-4, "its learning rate", link="adaptation", least=1e-12)

    def inputs(self) -> dict[str, Stream]:
        # The glances come first, since they decide which frames the backbone has to see.
        return {"glances": Stream("grey", "pixels", self.frames, self.frame_rate), "2d": self.frame_stream()}

    def own_links(self) -> list[Link]:
        return [
            Link("supervision", epochs=self.epochs, learning_rate=self.learning_rate, variant="all-frames"),
            Link(
                "reinforcement",
                objective="picker_loss",
                epochs=self.picker_epochs,
                learning_rate=self.picker_rate,
                trains=("picker",),
                adds=("picker",),
                every_caption=False,
                keep_best=False,  # early epochs may pick more frames, so their scores are no match
            ),
            Link(
                "adaptation",
                objective="adaptation_loss",
                epochs=self.adaptation_epochs,
                learning_rate=self.adaptation_rate,
            ),
        ]

    def variants(self) -> dict[str, str]:
        return {"all-frames": "supervision", "random": "adaptation", "k-means": "adaptation"}

    def check(self) -> str:
        if self.min_picks <= self.max_picks:
            return ""
        return f"min_picks ({self.min_picks}) is above max_picks ({self.max_picks}). Lower it"


@dataclass(frozen=True, kw_only=True)
class ShowAttendTellSpec(Spec):
    for_images = True

    backbone: str = setting("resnet50", "the 2D network")
    layer: str = setting("grid", "its layer, which has to be a grid")
    frame_size: int = setting(0, "the image's height in pixels; 0 is the backbone's own")
    grid: int = setting(0, "cells along the image's side; 0 is the backbone's own grid")
    project: bool = setting(True, "narrow the annotation vectors to the embedding's width first")
    gate: bool = setting(True, "scale the context by the gate beta")

    def inputs(self) -> dict[str, Stream]:
        return {"2d": Stream(self.backbone, self.layer, size=self.frame_size, parts=self.grid)}


@dataclass(frozen=True, kw_only=True)
class SoftAttentionSpec(ShowAttendTellSpec):
    network = "models.captioners.show_attend_tell:SoftAttention"

    coverage: float = setting(0.33, "lambda, the weight of the doubly stochastic penalty")


@dataclass(frozen=True, kw_only=True)
class HardAttentionSpec(ShowAttendTellSpec):
    network = "models.captioners.show_attend_tell:HardAttention"

    reinforce: float = setting(0.1, "lambda_r, the weight of the REINFORCE term")
    entropy: float = setting(0.002, "lambda_e, the weight of the attention's entropy")
    sample_share: float = setting(0.5, "the share of batches in which a location is drawn", most=1)


@dataclass(frozen=True, kw_only=True)
class TransformerSpec(Spec, ClipSettings, FrameSettings):
    network = "models.captioners.transformer:Transformer"
    for_images = True
    is_usual = False

    motion_backbone: str = setting("none", "the 3D network, or none")
    cells: int = setting(0, "along the side of a grid that is read beside each frame's vector; 0 reads none")
    streams: str = setting("", "more to read, each as backbone:layer@size, as in resnet50+whisper-tiny")
    regions: int = setting(10, "the best objects that are kept of a detector among them", least=1)
    sounds: int = setting(SOUNDS, "the most stretches of 5 seconds that are heard", least=1)
    category: bool = setting(True, "read the video's category, where the data set has them")
    layers: int = setting(2, "of the decoder", least=1)
    heads: int = setting(4, "of each attention", least=1)
    dropout: float = setting(0.1, "inside the network", most=0.99)

    def inputs(self) -> dict[str, Stream]:
        grid = {"grid": self.frame_stream("grid", self.cells)} if self.cells else {}
        motion = {"3d": self.clip_stream()} if self.has_motion else {}
        more = {re.sub(r"\W", "-", entry): self.further(entry) for entry in listed(self.streams)}
        return {"2d": self.frame_stream(), **grid, **motion, **more}

    def further(self, entry: str) -> Stream:
        """One of `streams`, sampled as its kind of backbone is."""
        found = STREAM.fullmatch(entry)
        assert found, "`check` refuses it"
        backbone, size = found["backbone"], int(found["size"] or 0)
        layer = layer_of(backbone, found["layer"] or "auto")
        kind = BACKBONES[backbone].kind if backbone in BACKBONES else "image"
        if layer == "regions":
            return Stream(backbone, layer, size=size, parts=self.regions)
        if kind == "sound":
            return Stream(backbone, layer, self.sounds)
        parts = self.cells if layer in ("grid", "conv5") else 0
        if kind == "clip":
            return Stream(backbone, layer, self.clips, self.clips_a_second, size, parts)
        return replace(self.frame_stream(layer, parts), backbone=backbone, size=size)

    def check(self) -> str:
        if self.width % self.heads:
            return f"width ({self.width}) is no multiple of heads ({self.heads}). Change one"
        if odd := [entry for entry in listed(self.streams) if not STREAM.fullmatch(entry)]:
            return f"streams has '{odd[0]}'. Write each as resnet50, resnet50:grid or resnet50:grid@160"
        return ""


@dataclass(frozen=True, kw_only=True)
class EnsembleSpec(Spec):
    """Its members are trained with their own captioners' settings. Only the search is its own."""

    network = "models.captioners.ensemble:MixedEnsemble"
    is_usual = False

    of: str = setting("transformer+transformer", "its members, as in marn+saat; each repeat has a new seed")
    specs: Mapping[str, Spec] = field(default_factory=dict, hash=False)  # by captioner

    @classmethod
    def settings(cls) -> list[Field[Any]]:
        return [
            f
            for f in fields(cls)
            if f.name in ("of", "max_words") or f.metadata.get("link") in (SEARCH, CHOICE)
        ]

    def as_dict(self) -> dict[str, Any]:
        theirs = ((name, self.members()[name].spec.as_dict()) for name in listed(self.of))
        return super().as_dict() | {f"{name}.{k}": v for name, own in theirs for k, v in own.items()}

    def members(self) -> dict[str, Member]:
        """A captioner's first has its name and seed, and so shares its training."""
        names, found = listed(self.of), {}
        for place, name in enumerate(names):
            spec, earlier = self.specs.get(name) or CAPTIONERS[name](), names[:place].count(name)
            label = f"{name}-{earlier + 1}" if earlier else name
            found[label] = Member(name, replace(spec, seed=spec.seed + 1000 * earlier, samples=0))
        return found

    def inputs(self) -> dict[str, Stream]:
        """Each is named after the first member that reads it."""
        names: dict[Stream, str] = {}
        for label, member in self.members().items():
            for name, stream in member.spec.inputs().items():
                names.setdefault(stream, f"{label}/{name}")
        return {name: stream for stream, name in names.items()}

    def own_links(self) -> list[Link]:
        return [Link("ensemble", kind="join")]

    def check(self) -> str:
        allowed = [name for name, spec in CAPTIONERS.items() if spec is not EnsembleSpec]
        for name in listed(self.of) or [""]:
            if name not in allowed:
                return f"'{name}' cannot be a member. Choose from {', '.join(allowed)}"
        return ""


CAPTIONERS: dict[str, type[Spec]] = {
    "cam-rnn": CamRnnSpec,
    "marn": MarnSpec,
    "saat": SaatSpec,
    "picknet": PickNetSpec,
    "sat-soft": SoftAttentionSpec,
    "sat-hard": HardAttentionSpec,
    "transformer": TransformerSpec,
    "best": EnsembleSpec,
}


def spec_from(captioner: str, settings: Mapping[str, Any]) -> Spec:
    """The inverse of `Spec.as_dict`."""
    grouped: dict[str, dict[str, Any]] = {"": {}}
    for key, value in settings.items():
        member, _, name = key.rpartition(".")
        grouped.setdefault(member, {})[name] = value
    own = grouped.pop("")
    if grouped:
        own["specs"] = {name: spec_from(name, theirs) for name, theirs in grouped.items()}
    return CAPTIONERS[captioner](**own)
