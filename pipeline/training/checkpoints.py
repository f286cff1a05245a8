"""Networks and the state of their training on disk, as safetensors."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from models.captioners.base import Captioner, build_captioner
from models.captioners.batch import Sizes
from models.captioners.spec import Spec
from pipeline.errors import PipelineError
from pipeline.files import FORMAT_VERSION, check_version
from pipeline.training.shape import WEIGHTS_FILE, Shape

log = logging.getLogger("reelcap")

Tensors = dict[str, Tensor]


def write_tensors(path: Path, tensors: Mapping[str, Tensor], **notes: Any) -> None:
    # One key, since safetensors writes several in an order that changes from run to run.
    metadata = {"reelcap": json.dumps({"format_version": FORMAT_VERSION, **notes})}
    draft = path.with_suffix(".tmp")
    with draft.open("wb") as file:
        file.write(
            save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, metadata)
        )
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def read_tensors(path: Path) -> tuple[Tensors, dict[str, Any]]:
    with safe_open(path, "pt") as file:
        notes = json.loads((file.metadata() or {}).get("reelcap", "{}"))
        check_version(notes.pop("format_version", FORMAT_VERSION), path)
        return {name: file.get_tensor(name).clone() for name in file.keys()}, notes  # noqa: SIM118


def is_part(name: str, parts: Sequence[str]) -> bool:
    return any(name == part or name.startswith(f"{part}.") for part in parts)


def parts_added_after(spec: Spec, link: str) -> list[str]:
    links = spec.links()
    position = [earlier.name for earlier in links].index(link)
    return [part for later in links[position + 1 :] for part in later.adds]


def new_network(spec: Spec, shape: Shape) -> Captioner:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(spec.seed)
        return build_captioner(spec, Sizes(len(shape.vocabulary), len(shape.categories), shape.features))


def save_network(network: Captioner, shape: Shape, link: str, folder: Path) -> None:
    """Without the parts that later links add, whose settings are no concern of this one."""
    later = parts_added_after(network.spec, link)
    shape.save(folder)
    write_tensors(
        folder / WEIGHTS_FILE, {k: v for k, v in network.state_dict().items() if not is_part(k, later)}
    )


def load_network(spec: Spec, link: str, folder: Path) -> tuple[Captioner, Shape]:
    """The network as `link` left it. The parts that later links add are as new."""
    shape = Shape.load(folder)
    network, later = new_network(spec, shape), parts_added_after(spec, link)
    new_parts = {name: tensor for name, tensor in network.state_dict().items() if is_part(name, later)}
    try:
        network.load_state_dict(read_tensors(folder / WEIGHTS_FILE)[0] | new_parts)
    except (OSError, SafetensorError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise PipelineError(
            f"{folder / WEIGHTS_FILE} cannot be loaded ({cause}). Copy it again; or, if the captioner's code "
            "has changed since, run Train with --rerun."
        ) from error
    return network.eval(), shape


@dataclass
class Progress:
    """All that a link needs to go on, but for the network and the optimiser."""

    history: list[dict[str, Any]] = field(default_factory=list)  # an entry an epoch
    best_epoch: int = 0
    best_weights: Tensors = field(default_factory=dict)
    scaler: dict[str, Any] = field(default_factory=dict)


def save_checkpoint(
    folder: Path, network: nn.Module, optimiser: torch.optim.Optimizer, progress: Progress
) -> None:
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    tensors |= {f"best/{name}": tensor for name, tensor in progress.best_weights.items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{name}": tensor for name, tensor in state.items()}
    notes = {"history": progress.history, "best_epoch": progress.best_epoch, "scaler": progress.scaler}
    write_tensors(folder / f"epoch-{len(progress.history):05}.safetensors", tensors, **notes)
    for old in checkpoints_in(folder)[2:]:  # the one before stays, in case the newest is damaged
        old.unlink()


def checkpoints_in(folder: Path) -> list[Path]:
    """Newest first."""
    return sorted(folder.glob("epoch-*.safetensors"), reverse=True)


def resume(folder: Path, network: nn.Module, optimiser: torch.optim.Optimizer) -> Progress:
    """Go back to the newest checkpoint that is whole, if there is one."""
    for path in checkpoints_in(folder):
        try:
            tensors, notes = read_tensors(path)
        except SafetensorError:
            log.warning("%s is damaged, so its epoch is trained again.", path)
            path.unlink()
            continue
        groups: dict[str, Tensors] = {}
        for key, tensor in tensors.items():
            group, _, name = key.rpartition("/")
            groups.setdefault(group, {})[name] = tensor
        network.load_state_dict(groups.pop("network"))
        progress = Progress(best_weights=groups.pop("best"), **notes)
        states = {int(group.removeprefix("optimiser/")): state for group, state in groups.items()}
        optimiser.load_state_dict({**optimiser.state_dict(), "state": states})
        return progress
    return Progress()
