"""The Transformer's settings, and the streams that they name."""

import re
from dataclasses import dataclass, replace

from models.backbones.registry import known_backbone
from models.captioners.spec import (
    GRID_LAYERS,
    MAX_CELLS,
    MAX_SAMPLES,
    SOUNDS,
    ClipSettings,
    FrameSettings,
    Spec,
    Stream,
    layer_of,
    listed,
    no_effect,
    setting,
)

STREAM = re.compile(r"(?P<backbone>[\w./-]+)(:(?P<layer>\w+))?(@(?P<size>[0-9]+))?")


@dataclass(frozen=True, kw_only=True)
class TransformerSpec(Spec, ClipSettings, FrameSettings):
    network = "models.captioners.transformer:Transformer"
    for_images = True
    reads_grids = None
    is_default = False

    motion_backbone: str = setting("none", "3D backbone, or none")
    cells: int = setting(
        0, "Side of a grid that is read beside each frame's vector; 0 reads no grid", most=MAX_CELLS
    )
    streams: str = setting("", "More streams, each as backbone:layer@size, as in resnet50+whisper-tiny")
    regions: int = setting(
        10, "Number of objects to keep of a detector among the streams", least=1, most=MAX_SAMPLES
    )
    sounds: int = setting(SOUNDS, "Most 5-second segments of sound to read", least=1, most=MAX_SAMPLES)
    category: bool = setting(True, "Use the video's category, where the data set has categories")
    layers: int = setting(2, "Number of decoder layers", least=1, most=1000)
    heads: int = setting(4, "Number of attention heads", least=1)
    dropout: float = setting(0.1, "Dropout inside the network", most=0.99)

    def inputs(self) -> dict[str, Stream]:
        grid = {"grid": self.frame_stream("grid", self.cells)} if self.cells else {}
        motion = {"3d": self.clip_stream()} if self.has_motion else {}
        more = {re.sub(r"\W", "-", entry): self.extra_stream(entry) for entry in listed(self.streams)}
        return {"2d": self.frame_stream(), **grid, **motion, **more}

    def extra_stream(self, entry: str) -> Stream:
        """Return one of `streams`, sampled as its kind of backbone is."""
        found = STREAM.fullmatch(entry)
        assert found, "`check` refuses it"
        backbone, size = found["backbone"], int(found["size"] or 0)
        layer = layer_of(backbone, found["layer"] or "auto")
        kind = known.kind if (known := known_backbone(backbone)) else "image"
        if layer == "regions":
            return Stream(backbone, layer, size=size, parts=self.regions)
        if kind == "sound":
            return Stream(backbone, layer, self.sounds)
        parts = self.cells if layer in GRID_LAYERS else 0
        if kind == "clip":
            return Stream(backbone, layer, self.clips, self.clips_a_second, size, parts)
        return replace(self.frame_stream(layer, parts), backbone=backbone, size=size)

    def remarks(self) -> dict[str, str]:
        remarks = super().remarks() | no_effect("embedding attention_width", "all its layers have its width")
        kinds = {
            known.kind for stream in self.inputs().values() if (known := known_backbone(stream.backbone))
        }
        for name, kind in (("regions", "detector"), ("sounds", "sound")):
            if kind not in kinds:
                remarks |= no_effect(name, f"streams names no {kind} backbone")
        if "clip" in kinds and not self.has_motion:  # The clip settings then apply to one of `streams`.
            sampled = replace(self, motion_backbone="").clip_remarks()
            remarks = {
                name: remark for name, remark in remarks.items() if not name.startswith("clips")
            } | sampled
        return remarks

    def check(self) -> str:
        if self.width % self.heads:
            return f"width ({self.width}) is no multiple of heads ({self.heads}). Change one"
        if odd := [entry for entry in listed(self.streams) if not STREAM.fullmatch(entry)]:
            return f"streams has '{odd[0]}'. Write each as resnet50, resnet50:grid or resnet50:grid@160"
        return ""
