"""The backbones by name. This module imports neither torch nor timm, and makes no request."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from models import plugins
from models.backbones.card import Preprocessing
from models.errors import ModelError, suggest

RANDOM_WEIGHTS = "random"
BUILT_IN = "built-in"  # A plug-in with this source loads its weights in its constructor.

MAPS = ("pooled", "grid")
REGIONS = ("regions", "boxes", "scores")

TORCHVISION_FILES = "https://download.pytorch.org/models"
PYTORCHVIDEO_FILES = "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics"


@dataclass(frozen=True)
class BackboneSpec:
    name: str
    kind: str  # The kinds are "image", "clip", "detector", "sound" and "pixels".
    layers: tuple[str, ...]  # These are the network's outputs. The first is the default.
    weights: str = ""  # The default source is a hub name, a URL, or "" if there is none.
    where: str = ""  # This sentence tells the user where to get the weights.
    family: str = ""  # The family is named as "module.Class" under models.backbones.families.
    architecture: str = ""  # This selects one of the family's networks.
    preprocessing: Preprocessing | None = None  # With None, the family reads it from the checkpoint.
    plugin: plugins.Plugin | None = None  # reelcap sets this for a plug-in's backbone.
    has_language: bool = False  # This is true for the vision half of a vision-language model.
    folder: Path | None = None  # This is set to the fetched backbone's folder, once that is known.
    has_int8: bool = False  # Without it, precision=int8 leaves the backbone in float32.
    merging: float = 0.0  # This is set as a vision half is loaded, to the share of patches that it merges.

    @property
    def needs_weights(self) -> bool:
        return self.kind != "pixels" and self.weights != BUILT_IN

    @property
    def channels(self) -> int:
        return 1 if self.kind in ("pixels", "sound") else 3


IMAGENET = Preprocessing(256, (224, 224), "bilinear", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
# torchvision's port of GoogLeNet keeps TensorFlow's input range of -1 to 1.
GOOGLENET = replace(IMAGENET, mean=(127.5,) * 3, std=(127.5,) * 3)
WHOLE_FRAME = replace(IMAGENET, resize=(800, 1066), crop=(800, 1066))
SIGLIP = Preprocessing((224, 224), (224, 224), "bicubic", (127.5,) * 3, (127.5,) * 3)
GREY = Preprocessing((56, 56), (56, 56), "bilinear", (0.0,) * 3, (255.0,) * 3)
# A spectrogram has 80 mel bands and 5 seconds. Normalising gives Whisper's (log10(power) + 4) / 4.
SPECTROGRAM = Preprocessing((80, 500), (80, 500), "bilinear", (120.0,) * 3, (80.0,) * 3)
RESNEXT = Preprocessing(112, (112, 112), "bilinear", (114.7748, 107.7354, 99.475), (1.0,) * 3, clip_frames=16)
TORCHVISION_KINETICS = Preprocessing(
    (128, 171),
    (112, 112),
    "bilinear",
    mean=(110.2008, 100.63983, 95.99475),
    std=(58.14765, 56.46975, 55.332195),
    clip_frames=16,
    clip_stride=2,
)


def hosted_at(spec: BackboneSpec, repository: str) -> BackboneSpec:
    return replace(spec, weights=repository, where=f"The weights are at https://huggingface.co/{repository}.")


def _from_hub(
    name: str, repository: str, family: str, kind: str = "image", layers: tuple[str, ...] = MAPS
) -> BackboneSpec:
    return hosted_at(
        BackboneSpec(name, kind, layers, "", "", family, repository.partition("/")[2]), repository
    )


def _from_url(name: str, url: str, family: str, kind: str, layers: tuple[str, ...] = MAPS) -> BackboneSpec:
    return BackboneSpec(name, kind, layers, url, f"The weights are at {url}.", family)


def _timm(name: str, model: str) -> BackboneSpec:
    return _from_hub(name, f"timm/{model}", "timm_models.TimmModel")


def _vgg(name: str) -> BackboneSpec:
    return _from_hub(name, f"timm/{name}.tv_in1k", "vgg.Vgg", layers=(*MAPS, "fc6", "fc7", "conv5"))


def _dinov2(size: str) -> BackboneSpec:
    return replace(
        _from_hub(f"dinov2-{size}", f"facebook/dinov2-{size}", "dinov2.Dinov2"),
        architecture=f"vit_{size}_patch14_dinov2",
        preprocessing=replace(IMAGENET, interpolation="bicubic"),
    )


def _siglip(name: str) -> BackboneSpec:
    spec = _from_hub(name, f"google/{name}-patch16-224", "siglip.Siglip")
    return replace(spec, architecture="vit_base_patch16_siglip_224", preprocessing=SIGLIP)


def _whisper(size: str) -> BackboneSpec:
    spec = _from_hub(f"whisper-{size}", f"openai/whisper-{size}", "whisper.Whisper", "sound", ("pooled",))
    return replace(spec, preprocessing=SPECTROGRAM)


def _pytorchvideo(name: str, file: str, frames: int, stride: int, side: int = 256) -> BackboneSpec:
    family = {"slowfast": "SlowFast", "x3d": "X3D"}.get(name.partition("-")[0], "PytorchVideo")
    spec = _from_url(name, f"{PYTORCHVIDEO_FILES}/{file}.pyth", f"pytorchvideo_models.{family}", "clip")
    preprocessing = Preprocessing(
        side, (side, side), "bilinear", (114.75,) * 3, (57.375,) * 3, clip_frames=frames, clip_stride=stride
    )
    return replace(spec, architecture=name.replace("-", "_"), preprocessing=preprocessing)


def _torchvision_video(name: str, checksum: str) -> BackboneSpec:
    architecture = name.replace("-", "_")
    url = f"{TORCHVISION_FILES}/{architecture}-{checksum}.pth"
    spec = _from_url(name, url, "video_resnet.VideoResNet", "clip")
    return replace(spec, architecture=architecture, preprocessing=TORCHVISION_KINETICS)


_SPECS = (
    _timm("resnet18", "resnet18.a1_in1k"),
    _timm("resnet34", "resnet34.a1_in1k"),
    _timm("resnet50", "resnet50.a1_in1k"),
    _timm("resnet101", "resnet101.a1_in1k"),
    _timm("resnet152", "resnet152.a1_in1k"),
    _timm("inception-resnet-v2", "inception_resnet_v2.tf_in1k"),
    _vgg("vgg16"),
    _vgg("vgg19"),
    replace(
        _from_url("googlenet", f"{TORCHVISION_FILES}/googlenet-1378be20.pth", "googlenet.GoogLeNet", "image"),
        preprocessing=GOOGLENET,
    ),
    _dinov2("small"),
    _dinov2("base"),
    _siglip("siglip-base"),
    _siglip("siglip2-base"),
    _from_hub("inflated-resnet18", "timm/resnet18.a1_in1k", "inflated.InflatedResNet", "clip"),
    _from_hub("inflated-resnet50", "timm/resnet50.a1_in1k", "inflated.InflatedResNet", "clip"),
    replace(
        _from_hub("xclip-base", "microsoft/xclip-base-patch32", "xclip.XClip", "clip"),
        preprocessing=replace(IMAGENET, resize=224, clip_frames=8, clip_stride=0),
    ),
    _from_url(
        "c3d",
        "https://download.openmmlab.com/mmaction/recognition/c3d/c3d_sports1m_pretrain_20201016-dcc47ddc.pth",
        "c3d.C3D",
        "clip",
        layers=("fc6", "fc7", *MAPS),
    ),
    BackboneSpec(
        "resnext101-3d",
        "clip",
        MAPS,
        weights="",
        where="The weights are resnext-101-kinetics.pth in its authors' folder, "
        "https://drive.google.com/drive/folders/1zvl89AgFAApbH0At-gMuZSeQB_LpNP-M.",
        family="resnext.ResNeXt101",
        preprocessing=RESNEXT,
    ),
    _pytorchvideo("slow-r50", "SLOW_8x8_R50", frames=8, stride=8),
    _pytorchvideo("slowfast-r50", "SLOWFAST_8x8_R50", frames=32, stride=2),
    _pytorchvideo("slowfast-r101", "SLOWFAST_8x8_R101", frames=32, stride=2),
    _pytorchvideo("i3d-r50", "I3D_8x8_R50", frames=8, stride=8),
    _pytorchvideo("r2plus1d-r50", "R2PLUS1D_16x4_R50", frames=16, stride=4),
    _pytorchvideo("x3d-xs", "X3D_XS", frames=4, stride=12, side=182),
    _pytorchvideo("x3d-s", "X3D_S", frames=13, stride=6, side=182),
    _pytorchvideo("x3d-m", "X3D_M", frames=16, stride=5),
    _pytorchvideo("x3d-l", "X3D_L", frames=16, stride=5, side=356),
    _torchvision_video("r3d-18", "b3b3357e"),
    _torchvision_video("mc3-18", "a90a0ba3"),
    _torchvision_video("r2plus1d-18", "91a641e6"),
    replace(
        _from_hub("detr", "facebook/detr-resnet-50", "detr.Detr", "detector", REGIONS),
        preprocessing=WHOLE_FRAME,
    ),
    replace(
        _from_url(
            "faster-rcnn",
            f"{TORCHVISION_FILES}/fasterrcnn_resnet50_fpn_coco-258fb6c6.pth",
            "faster_rcnn.FasterRcnn",
            "detector",
            REGIONS,
        ),
        preprocessing=WHOLE_FRAME,
    ),
    _from_hub("cells", "timm/resnet18.a1_in1k", "cells.Cells", "detector", REGIONS),
    replace(
        _from_hub(
            "smolvlm", "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "smolvlm.SmolVlm", layers=("grid",)
        ),
        has_language=True,
    ),
    _whisper("tiny"),
    _whisper("base"),
    BackboneSpec("grey", "pixels", ("pixels",), "", "It needs no weights.", "grey.Grey", preprocessing=GREY),
)
_IN_INT8 = {"resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "dinov2-small", "dinov2-base"}
_IN_INT8 |= {"siglip-base", "siglip2-base", "xclip-base", "smolvlm"}
BACKBONES = {spec.name: replace(spec, has_int8=spec.name in _IN_INT8) for spec in _SPECS}


def known_backbone(name: str) -> BackboneSpec | None:
    """Return the spec of a built-in backbone, a plug-in or `timm/<name>`. timm checks the name later."""
    if name in BACKBONES:
        return BACKBONES[name]
    if re.fullmatch(r"timm/\w[\w.-]*", name):
        return _timm(name, name.removeprefix("timm/"))
    if not (plugin := plugins.find("backbone", name)):
        return None
    if not isinstance(spec := getattr(plugin.value, "spec", None), BackboneSpec):
        raise ModelError(
            f"{plugin.target} is not a backbone. Subclass Network, and set its `spec` to a BackboneSpec."
        )
    return replace(spec, name=name, plugin=plugin)


def find_backbone(name: str) -> BackboneSpec:
    if spec := known_backbone(name):
        return spec
    raise ModelError(
        f"There is no backbone '{name}'. {suggest(name, [*BACKBONES, *plugins.installed('backbone')])} Name "
        "a timm model as timm/<its name>, and your own as module:Class."
    )
