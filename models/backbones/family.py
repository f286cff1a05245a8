"""The interface of every family of networks, and the helpers that the families share."""

from collections import OrderedDict
from contextlib import nullcontext
from itertools import pairwise, takewhile
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from models.backbones.calibration import CalibrationPass
from models.backbones.card import Preprocessing
from models.backbones.checkpoints import Checkpoint
from models.backbones.int8 import quantise_linears
from models.backbones.registry import BackboneSpec
from models.tensors import Tensors


class Network(nn.Module):
    """A network without its classifier.

    `forward` takes normalised pixels, (batch, channels, height, width) or for a clip network (batch,
    channels, time, height, width), and returns every layer that the spec lists.
    """

    body: Any  # This module holds the weights, under the names that they are saved by.
    unused_keys: tuple[str, ...] = ()  # Checkpoint keys with these prefixes are ignored.
    least_batch = 1  # The network is slow on batches with fewer samples than this.
    is_prepared = False

    @property
    def is_faster_in_onnx(self) -> bool:
        """Return whether to use ONNX Runtime on a CPU. Its 3D convolutions are slower than PyTorch's."""
        return self.spec.kind == "image"

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.spec = spec

    def translate(self, tensors: Tensors) -> Tensors:
        """Rename a published checkpoint's tensors to the body's names. Unknown keys stay, to be reported."""
        return tensors

    def preprocessing(self, checkpoint: Checkpoint) -> Preprocessing:
        """Return the preprocessing that this checkpoint was trained with."""
        assert self.spec.preprocessing, f"{self.spec.name} must say how to preprocess"
        return self.spec.preprocessing

    def prepare(self) -> None:
        """Rearrange the body for inference, once it has its weights."""

    def quantise(self, run: CalibrationPass) -> None:
        """Replace layers with ones that export to int8. This is called only if the spec sets has_int8."""
        quantise_linears(getattr(self.body, "blocks", self.body), run)

    def unmet_need(self, frames: int, height: int, width: int) -> str:
        """Return the requirement that an input of this size fails to meet, or "" if there is none."""
        return ""


class _SkipInit(TorchFunctionMode):
    """Zeroes each parameter, since random initialisation takes most of the time of building a network."""

    DRAWS = (nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_, Tensor.uniform_, Tensor.normal_)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if func in self.DRAWS and isinstance(target, nn.Parameter):
            return target.detach().zero_()
        return func(*args, **kwargs)


def family_of(spec: BackboneSpec) -> Any:
    """Return the backbone's subclass of Network."""
    module, _, name = spec.family.partition(".")
    return spec.plugin.value if spec.plugin else resolve_name(f"models.backbones.families.{module}:{name}")


def build_network(spec: BackboneSpec, random: bool = False) -> Network:
    """Build the network with seeded random weights, or else with zeros to load weights into."""
    family = family_of(spec)
    # The caller's random numbers stay as they were.
    with torch.random.fork_rng(devices=[]), nullcontext() if random else _SkipInit():
        torch.default_generator.manual_seed(0)
        return family(spec).eval()


def pooled_and_grid(maps: Tensor) -> dict[str, Tensor]:
    """Return the two usual layers, from maps of (batch, width, [time,] rows, columns)."""
    maps = maps.float()
    if maps.ndim == 5:
        maps = maps.mean(2)
    return {"pooled": maps.mean((2, 3)), "grid": maps.permute(0, 2, 3, 1)}


def pooled_to(maps: Tensor, side: int) -> Tensor:
    """Average maps of (batch, width, rows, columns) into (batch, side, side, width)."""
    # The maps are multiplied by averaging matrices, since MPS pools adaptively only to sizes that divide.
    rows, columns = (
        functional.adaptive_avg_pool1d(torch.eye(size), side).to(maps.device) for size in maps.shape[2:]
    )
    with torch.autocast(maps.device.type, enabled=False):
        return torch.einsum("bdhw,hr,wc->brcd", maps.float(), rows, columns)


def layers_before(last: str, network: nn.Module) -> nn.Sequential:
    """Return the network's layers before the one named `last`, under the same names."""
    return nn.Sequential(OrderedDict(takewhile(lambda child: child[0] != last, network.named_children())))


def fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch norm into the convolution declared just before it, which saves a pass over memory.

    The network must declare its layers in the order in which they run.
    """
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d | nn.Conv3d) and type(norm) in (nn.BatchNorm2d, nn.BatchNorm3d):
                setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))  # type: ignore[arg-type]
                setattr(parent, norm_name, nn.Identity())
