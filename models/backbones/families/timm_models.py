"""Any image model of timm: convolutional networks and vision transformers."""

import math
import sys
from difflib import get_close_matches
from typing import Any

import timm
from torch import Tensor

from models.backbones.calibration import CalibrationPass
from models.backbones.card import Preprocessing
from models.backbones.checkpoints import Checkpoint, without_counters
from models.backbones.family import Network, fold_batch_norms
from models.backbones.int8_resnet import quantise_resnet
from models.backbones.registry import BackboneSpec, hosted_at
from models.errors import ModelError
from models.tensors import Tensors


class TimmModel(Network):
    """The pooled vector is what the classifier reads; the grid is the last map, or the patch tokens."""

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        name = _timm_name(spec)
        self.takes_any_size = _is_plain_transformer(name)
        options = {"dynamic_img_size": True} if self.takes_any_size else {}
        self.body = timm.create_model(name, num_classes=0, **options)  # type: ignore[arg-type]
        self.settings = self.body.pretrained_cfg
        classifiers = self.settings.get("classifier") or ()
        names = [classifiers] if isinstance(classifiers, str) else classifiers
        # The whole head is unused, since some have norms and hidden layers that belong to the classifier.
        self.unused_keys = tuple(f"{name.partition('.')[0]}." for name in names)
        if spec.name.startswith("timm/") and self.settings.get("hf_hub_id"):
            # Only timm knows which of an architecture's weights are its default, and who hosts them.
            self.spec = hosted_at(spec, self.settings["hf_hub_id"])

    def translate(self, tensors: Tensors) -> Tensors:
        # Some files on the hub keep an older layout, which the model's module converts as timm loads them.
        module = sys.modules[type(self.body).__module__]
        convert = getattr(module, "checkpoint_filter_fn", None)
        if convert is None or tensors.keys() >= without_counters(self.body.state_dict()).keys():
            return tensors
        try:
            return dict(convert(dict(tensors), self.body))
        except Exception:  # The file is another network's. The caller reports the keys that differ.
            return tensors

    def preprocessing(self, checkpoint: Checkpoint) -> Preprocessing:
        # One architecture has many sets of weights, and a hub repository says how its own were trained.
        settings: dict[str, Any] = {**self.settings, **checkpoint.config.get("pretrained_cfg", {})}
        _, height, width = settings["input_size"]
        resize = (math.floor(height / settings["crop_pct"]), math.floor(width / settings["crop_pct"]))
        keeps_aspect = height == width and settings.get("crop_mode") != "squash"
        return Preprocessing(
            resize[0] if keeps_aspect else resize,
            (height, width),
            "bilinear" if settings["interpolation"] == "bilinear" else "bicubic",
            _on_byte_scale(settings["mean"]),
            _on_byte_scale(settings["std"]),
        )

    def prepare(self) -> None:
        if isinstance(self.body, timm.models.ResNet):
            fold_batch_norms(self.body)

    def quantise(self, run: CalibrationPass) -> None:
        if isinstance(self.body, timm.models.ResNet):
            quantise_resnet(self.body, run)
        else:
            super().quantise(run)

    def unmet_need(self, frames: int, height: int, width: int) -> str:
        if self.takes_any_size:
            rows, columns = self.body.patch_embed.patch_size
            fits = height % rows == 0 and width % columns == 0
            return "" if fits else f"a whole number of {rows}x{columns} patches"
        fits = (height, width) == tuple(self.settings["input_size"][1:])
        return "exactly its own size" if self.settings.get("fixed_input_size") and not fits else ""

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.body.forward_features(images)
        pooled = self.body.forward_head(features, pre_logits=True)
        return {"pooled": pooled, "grid": self._as_grid(features, images)}

    def _as_grid(self, features: Any, images: Tensor) -> Tensor:
        """Return (batch, rows, columns, width) from any of the feature layouts of timm's models."""
        if isinstance(features, Tensor) and features.ndim == 4:
            channels_last = getattr(self.body, "output_fmt", "NCHW") == "NHWC"
            if channels_last or features.shape[1] != self.body.num_features == features.shape[3]:
                return features
            return features.permute(0, 2, 3, 1)
        if isinstance(features, Tensor) and features.ndim == 3:
            # Class and register tokens come first, and the patches keep the picture's proportions.
            tokens = features.shape[1]
            rows = math.isqrt(tokens * images.shape[2] // images.shape[3])
            if hasattr(self.body, "num_prefix_tokens"):
                tokens -= self.body.num_prefix_tokens
                rows = round(math.sqrt(tokens * images.shape[2] / images.shape[3]))
            columns = tokens // rows
            return features[:, -rows * columns :].unflatten(1, (rows, columns))
        raise ModelError(f"{self.spec.name} has no single map of features. Choose another timm model.")


def _timm_name(spec: BackboneSpec) -> str:
    """Return the model's name with the tag of its weights, such as resnet18.a1_in1k."""
    architecture, _, tag = spec.architecture.partition(".")
    tagged = timm.list_pretrained(f"{architecture}.*")
    if spec.architecture in tagged or (not tag and timm.is_model(architecture)):
        return spec.architecture
    nearest = get_close_matches(spec.architecture, tagged or timm.list_models(), n=1, cutoff=0)
    raise ModelError(f"timm has no model '{spec.architecture}'. Did you mean 'timm/{nearest[0]}'?")


def _is_plain_transformer(name: str) -> bool:
    """Return whether timm can resample the model's position embeddings to any number of patches."""
    module = timm.models.model_entrypoint(name).__module__
    return module == "timm.models.vision_transformer"


def _on_byte_scale(values: list[float]) -> tuple[float, float, float]:
    red, green, blue = (round(255 * value, 6) for value in values)
    return red, green, blue
