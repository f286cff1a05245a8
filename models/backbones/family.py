"""What a family of networks provides, so that one loader serves them all."""

from collections import OrderedDict
from contextlib import nullcontext
from itertools import takewhile
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from models.backbones.calibration import Run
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

    body: Any  # the module that holds the weights, under the names that they are saved by
    unused_keys: tuple[str, ...] = ()  # prefixes of what published checkpoints hold besides: the classifier
    least_batch = 1  # the fewest samples that it runs well on
    is_prepared = False

    @property
    def is_faster_in_onnx(self) -> bool:
        """Whether to use ONNX Runtime on a CPU. Its 3D convolutions are slower than PyTorch's."""
        return self.spec.kind == "image"

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.spec = spec

    def translate(self, tensors: Tensors) -> Tensors:
        """A published checkpoint's tensors under the body's names. Unknown keys stay, to be reported."""
        return tensors

    def preprocessing(self, checkpoint: Checkpoint) -> Preprocessing:
        """How this checkpoint expects its pixels."""
        assert self.spec.preprocessing, f"{self.spec.name} must say how to preprocess"
        return self.spec.preprocessing

    def prepare(self) -> None:
        """Rearrange the body for inference, once it has its weights."""

    def quantise(self, run: Run) -> None:
        """Put layers in place that export to int8, if the spec has_int8. `run` is the calibration."""
        quantise_linears(getattr(self.body, "blocks", self.body), run)

    def unmet_need(self, frames: int, height: int, width: int) -> str:
        """What the network needs that an input of this size lacks, or "" if it can take it."""
        return ""


class _SkipInit(TorchFunctionMode):
    """Zero each parameter in place of drawing it at random, which is most of the time that building takes."""

    DRAWS = (nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_, Tensor.uniform_, Tensor.normal_)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if func in self.DRAWS and isinstance(target, nn.Parameter):
            return target.detach().zero_()
        return func(*args, **kwargs)


def family_of(spec: BackboneSpec) -> Any:
    """The backbone's subclass of Network."""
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
    """The two usual layers, from maps of (batch, width, rows, columns) or (batch, width, time, ...)."""
    maps = maps.float()
    if maps.ndim == 5:
        maps = maps.mean(2)
    return {"pooled": maps.mean((2, 3)), "grid": maps.permute(0, 2, 3, 1)}


def pooled_to(maps: Tensor, side: int) -> Tensor:
    """Maps of (batch, width, rows, columns), averaged into (batch, side, side, width)."""
    # As a product with averaging matrices, since MPS has adaptive pooling only for sizes that divide.
    rows, columns = (
        functional.adaptive_avg_pool1d(torch.eye(size), side).to(maps.device) for size in maps.shape[2:]
    )
    with torch.autocast(maps.device.type, enabled=False):
        return torch.einsum("bdhw,hr,wc->brcd", maps.float(), rows, columns)


def layers_before(last: str, network: nn.Module) -> nn.Sequential:
    """The network up to its layer named `last`, under the same names."""
    return nn.Sequential(OrderedDict(takewhile(lambda child: child[0] != last, network.named_children())))


def fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch norm into the convolution declared just before it, which saves a pass over memory.

    Only for networks that declare their layers in the order in which they run.
    """
    for parent in list(network.modules()):
        children = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in zip(children, children[1:], strict=False):
            if isinstance(conv, nn.Conv2d | nn.Conv3d) and type(norm) in (nn.BatchNorm2d, nn.BatchNorm3d):
                setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))  # type: ignore[arg-type]
                setattr(parent, norm_name, nn.Identity())
