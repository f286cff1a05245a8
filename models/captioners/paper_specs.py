"""The papers' captioners: settings, inputs and phases of training. The defaults are sized for a laptop."""

from dataclasses import dataclass, replace

from models.captioners.spec import (
    MAX_CELLS,
    MAX_PIXELS,
    MAX_SAMPLES,
    MAX_WIDTH,
    SEARCH,
    ClipSettings,
    FrameSettings,
    Phase,
    Spec,
    Stream,
    no_effect,
    setting,
)

CAM_FORMS = ("none-rnn", "frame-rnn", "visual-rnn", "vt-rnn", "cam-rnn")  # Each form adds one part.


@dataclass(frozen=True, kw_only=True)
class StartSettings:
    normalise: bool = setting(False, "Apply a layer norm to the projected features")
    zipf_start: bool = setting(False, "Initialise the output bias by Zipf's law")


@dataclass(frozen=True, kw_only=True)
class CamRnnSpec(StartSettings, Spec, ClipSettings, FrameSettings):
    network = "models.captioners.cam_rnn:CamRnn"
    reads_grids = True

    grid: int = setting(3, "Regions along a frame's side; 0 is the backbone's own grid", most=MAX_CELLS)
    form: str = setting("cam-rnn", f"Ablation from the paper: {', '.join(CAM_FORMS)}", choices=CAM_FORMS)
    phrase_length: int = setting(3, "Longest phrase that is attended to (S)", least=1, most=100)
    motion_weight: float = setting(
        0.5, "Weight of the 3D model in each word's probability", phase="fusion", most=1
    )

    def inputs(self) -> dict[str, Stream]:
        motion = {"3d": self.clip_stream("grid", self.grid)} if self.has_motion else {}
        return {"2d": self.frame_stream("grid", self.grid), **motion}

    def own_phases(self) -> list[Phase]:
        streams = [
            Phase(
                name,
                epochs=self.epochs,
                learning_rate=self.learning_rate,
                trains=(f"members.{name}",),
                variant=name,
            )
            for name in self.inputs()
        ]
        return [*streams, Phase("fusion", kind="validate")] if self.has_motion else streams

    def variants(self) -> dict[str, str]:
        return {"2d": "2d", "3d": "3d"} if self.has_motion else {}

    def remarks(self) -> dict[str, str]:
        remarks = super().remarks() | no_effect("layer motion_layer", "it always reads grids")
        if not self.has_motion:
            remarks |= no_effect("motion_weight", "motion_backbone is none")
        if self.form not in ("vt-rnn", "cam-rnn"):
            remarks |= no_effect("phrase_length", f"{self.form} has no text attention")
        return remarks


@dataclass(frozen=True, kw_only=True)
class MarnSpec(StartSettings, Spec, ClipSettings, FrameSettings):
    network = "models.captioners.marn:Marn"

    cell: str = setting("gru", "Recurrent cell: gru or lstm", choices=("gru", "lstm"))
    coherence: float = setting(0.1, "Weight of the attention-coherent loss (beta)")
    top_k: int = setting(3, "Frames and clips remembered at each use of a word (k)", phase="memory", least=1)
    memory_context: bool = setting(
        True, "Use each word's visual context in the memory", phase="memory-decoder"
    )
    memory_embedding: bool = setting(True, "Use each word's embedding in the memory", phase="memory-decoder")
    memory_category: bool = setting(True, "Use each word's categories in the memory", phase="memory-decoder")
    memory_width: int = setting(
        64, "Hidden size of the memory decoder", phase="memory-decoder", least=1, most=MAX_WIDTH
    )
    memory_epochs: int = setting(6, "Epochs to train the memory decoder", phase="memory-decoder", least=1)
    memory_rate: float = setting(
        4e-3, "Learning rate of the memory decoder", phase="memory-decoder", least=1e-12
    )
    mix: float | None = setting(
        None, "Weight of the memory decoder (lambda); auto tunes it on validation", phase="mix", most=1
    )
    mix_by: str = setting(
        "likelihood",
        "What lambda is tuned by: cider or likelihood",
        phase="mix",
        choices=("cider", "likelihood"),
    )

    def __post_init__(self) -> None:
        if self.mix is not None:  # Nothing is tuned, so a preset's criterion must not make the model stale.
            object.__setattr__(self, "mix_by", "cider")

    def inputs(self) -> dict[str, Stream]:
        return {"2d": self.frame_stream(), **({"3d": self.clip_stream()} if self.has_motion else {})}

    def own_phases(self) -> list[Phase]:
        mixes = tuple(tenths / 10 for tenths in range(11)) if self.mix is None else (self.mix,)
        criterion = "mixed_loss" if self.mix_by == "likelihood" else ""
        return [
            Phase("base", epochs=self.epochs, learning_rate=self.learning_rate, variant="base"),
            Phase("memory", kind="memory", adds=("memory",)),
            Phase(
                "memory-decoder",
                objective="memory_loss",
                epochs=self.memory_epochs,
                learning_rate=self.memory_rate,
                trains=("memory_decoder",),
                adds=("memory_decoder",),
                variant="memory",
            ),
            Phase("mix", kind="tune", objective="mix", adds=("mix",), options=mixes, criterion=criterion),
        ]

    def variants(self) -> dict[str, str]:
        return {"base": "base"}

    def remarks(self) -> dict[str, str]:
        return super().remarks() | ({} if self.mix is None else no_effect("mix_by", "mix is given"))

    def check(self) -> str:
        if self.memory_context or self.memory_embedding or self.memory_category:
            return ""
        return "the memory has no part left. Keep one, and set mix=0 for the base decoder alone"


@dataclass(frozen=True, kw_only=True)
class SaatSpec(Spec, ClipSettings, FrameSettings):
    network = "models.captioners.saat:Saat"
    needs_triples = True

    detector: str = setting("detr", "Detector that finds the objects in the centre frame")
    detector_size: int = setting(0, "Height of the detector's frame in pixels; 0 is its own", most=MAX_PIXELS)
    regions: int = setting(10, "Number of detected objects to keep (K)", least=1, most=MAX_SAMPLES)
    triple_weight: float = setting(1.0, "Weight of the subject-verb-object loss (lambda)")
    verb_guidance: bool = setting(True, "Mix the predicted verb into the decoder's input")
    predicted_verbs: float = setting(
        0.0, "Share of the training captions that are guided by the predicted verb, not their own", most=1
    )
    boxes: bool = setting(True, "Use the objects' boxes")
    self_attention: bool = setting(True, "Use self-attention among the objects")
    category: bool = setting(True, "Use the video's category, where the data set has categories")
    zipf_start: bool = setting(False, "Initialise the output bias by Zipf's law")

    def inputs(self) -> dict[str, Stream]:
        regions = Stream(self.detector, "regions", size=self.detector_size, parts=self.regions)
        motion = {"3d": self.clip_stream()} if self.has_motion else {}
        return {"2d": self.frame_stream(), **motion, "regions": regions}

    def remarks(self) -> dict[str, str]:
        unguided = {} if self.verb_guidance else no_effect("predicted_verbs", "verb_guidance is false")
        return super().remarks() | unguided


@dataclass(frozen=True, kw_only=True)
class PickNetSpec(StartSettings, Spec, FrameSettings):
    network = "models.captioners.picknet:PickNet"

    backbone: str = setting("resnet18", "2D backbone")
    frames: int = setting(30, "Number of evenly spaced frames to pick from", least=1, most=MAX_SAMPLES)
    beam_size: int = setting(
        1, "Beam size; 1 is greedy search, as in the paper", phase=SEARCH, least=1, most=1000
    )
    category: bool = setting(False, "Use the video's category (the paper's +C)")
    scheduled_sampling: float = setting(0.25, "Final probability of scheduled sampling", most=1)
    subsets: bool = setting(False, "Train the supervision phase on random subsets of the frames")

    picker_width: int = setting(
        128, "Hidden size of the picker", phase="reinforcement", least=1, most=MAX_WIDTH
    )
    picker_epochs: int = setting(4, "Epochs of the reinforcement phase", phase="reinforcement", least=1)
    picker_rate: float = setting(
        3e-4, "Learning rate of the reinforcement phase", phase="reinforcement", least=1e-12
    )
    min_picks: int = setting(3, "Fewest frames to pick (N_min)", phase="reinforcement", least=1)
    max_picks: int = setting(
        7, "Most frames to pick, which N_max shrinks to (tau)", phase="reinforcement", least=1
    )
    penalty: float = setting(1.0, "Negative reward for too few or too many picks", phase="reinforcement")
    language_reward: float = setting(1.0, "Weight of the CIDEr-D reward (lambda_l)", phase="reinforcement")
    diversity_reward: float = setting(
        0.1, "Weight of the visual diversity reward (lambda_v)", phase="reinforcement"
    )
    diversity: str = setting(
        "cosine",
        "Measure of visual diversity: cosine or deviation",
        phase="reinforcement",
        choices=("cosine", "deviation"),
    )
    accumulate: bool = setting(
        True,
        "In use, pick a frame whenever the sum of P(pick) passes a whole number",
        phase="reinforcement",
    )
    picker_prior: bool = setting(
        True,
        "Start the picker's bias at a number of picks within the limits",
        phase="reinforcement",
    )
    graded_penalty: bool = setting(
        True, "Multiply the penalty by the distance from the limits", phase="reinforcement"
    )
    draws: int = setting(
        4,
        "Sampled picks of each video; with several, each one's baseline is the others' mean reward",
        phase="reinforcement",
        least=1,
        most=1000,
    )
    even_picks: bool = setting(True, "Also report evenly spaced picks as a baseline", phase=SEARCH)
    adaptation_epochs: int = setting(
        2, "Epochs of the adaptation phase, which trains picker and captioner", phase="adaptation", least=1
    )
    adaptation_rate: float = setting(
        3e-4, "Learning rate of the adaptation phase", phase="adaptation", least=1e-12
    )

    def inputs(self) -> dict[str, Stream]:
        # The glances come first, since they decide which frames the backbone has to see.
        return {"glances": Stream("grey", "pixels", self.frames, self.frame_rate), "2d": self.frame_stream()}

    def own_phases(self) -> list[Phase]:
        return [
            Phase("supervision", epochs=self.epochs, learning_rate=self.learning_rate, variant="all-frames"),
            Phase(
                "reinforcement",
                objective="picker_loss",
                epochs=self.picker_epochs,
                learning_rate=self.picker_rate,
                trains=("picker",),
                adds=("picker",),
                every_caption=False,
                keep_best=False,  # Early epochs may pick more frames, so their scores are not comparable.
            ),
            Phase(
                "adaptation",
                objective="adaptation_loss",
                epochs=self.adaptation_epochs,
                learning_rate=self.adaptation_rate,
            ),
        ]

    def variants(self) -> dict[str, str]:
        baselines = ["random", *["even"] * self.even_picks, "k-means"]
        return {"all-frames": "supervision"} | dict.fromkeys(baselines, "adaptation")

    def remarks(self) -> dict[str, str]:
        remarks = super().remarks() | no_effect("attention_width", "it has no attention")
        if self.max_picks > self.frames:
            remarks["max_picks"] = f"is capped by frames={self.frames}"
        if not self.diversity_reward:
            remarks |= no_effect("diversity", "diversity_reward is 0")
        return remarks

    def check_inputs(self) -> str:
        is_detector = self.frame_stream().layer == "regions"
        return (
            "it picks frames, and a detector gives regions. Choose another backbone"
            if is_detector
            else super().check_inputs()
        )

    def check(self) -> str:
        if self.min_picks <= self.max_picks:
            return ""
        return f"min_picks ({self.min_picks}) is above max_picks ({self.max_picks}). Lower it"


@dataclass(frozen=True, kw_only=True)
class ShowAttendTellSpec(Spec):
    for_images = True
    reads_grids = True

    backbone: str = setting("resnet50", "2D backbone")
    layer: str = setting("grid", "Layer of the backbone, which has to be a grid")
    frame_size: int = setting(0, "Height of the image in pixels; 0 is the backbone's own", most=MAX_PIXELS)
    grid: int = setting(0, "Cells along the image's side; 0 is the backbone's own grid", most=MAX_CELLS)
    project: bool = setting(True, "Project the annotation vectors to the embedding size")
    gate: bool = setting(True, "Scale the context by the gate beta")

    def inputs(self) -> dict[str, Stream]:
        return {"2d": Stream(self.backbone, self.layer, size=self.frame_size, parts=self.grid)}


@dataclass(frozen=True, kw_only=True)
class SoftAttentionSpec(ShowAttendTellSpec):
    network = "models.captioners.show_attend_tell:SoftAttention"

    coverage: float = setting(0.33, "Weight of the doubly stochastic penalty (lambda)")


@dataclass(frozen=True, kw_only=True)
class HardAttentionSpec(ShowAttendTellSpec):
    network = "models.captioners.show_attend_tell:HardAttention"

    reinforce: float = setting(6.4, "Weight of the REINFORCE term (lambda_r)")
    entropy: float = setting(0.128, "Weight of the attention's entropy (lambda_e)")
    sample_share: float = setting(0.5, "Fraction of batches in which a location is sampled", most=1)
    caption_baseline: bool = setting(
        True, "Add to REINFORCE's baseline each caption's reward under the expected context"
    )
    inference: str = setting(
        "expected",
        "The context in use: expected, or the arg-max or a sampled location",
        phase=SEARCH,
        choices=("expected", "arg-max", "sampled"),
    )

    def phases(self) -> list[Phase]:
        # Training is validated on the expected context, so that one network serves every kind of inference.
        return [
            replace(phase, variant="expected") if phase.kind == "fit" else phase for phase in super().phases()
        ]
