"""Checkpoints: the network, the optimiser and the trainer's state, in one safetensors file."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from models.captioners.interface import Captioner
from models.tensors import DamagedTensors, Tensors, load_tensors, serialise
from pipeline.storage.files import write_bytes
from pipeline.trained.metadata import checkpoint_path, checkpoints_in
from pipeline.upgrades import CHECKPOINT

TENSOR_GROUPS = {"best": "best", "ema": "average", "rng": "chance"}  # The fields' names in the file.

log = logging.getLogger("reelcap")


@dataclass
class TrainState:
    """All that a phase needs to resume, but for the network and the optimiser."""

    history: list[dict[str, Any]] = field(default_factory=list)  # An entry for each finished epoch.
    best_epoch: int = 0
    scaler: dict[str, Any] = field(default_factory=dict)
    step: int = 0  # The number of finished batches in the current epoch.
    loss: float = 0.0  # The summed loss of those batches.
    seconds: float = 0.0

    best: Tensors = field(default_factory=dict)  # The best epoch's weights.
    ema: Tensors = field(default_factory=dict)  # The exponential moving average of the weights that learn.
    rng: Tensors = field(default_factory=dict)  # The random generators' states, saved in mid-epoch.


def save_checkpoint(
    folder: Path, network: Captioner, optimiser: torch.optim.Optimizer, state: TrainState
) -> None:
    notes = dict(vars(state))
    groups = {"network": network.trained_weights()}
    groups |= {stored: notes.pop(name) for name, stored in TENSOR_GROUPS.items()}
    groups |= {f"optimiser/{index}": entries for index, entries in optimiser.state_dict()["state"].items()}
    tensors = {
        f"{group}/{name}": tensor for group, entries in groups.items() for name, tensor in entries.items()
    }
    path = checkpoint_path(folder, len(state.history), state.step)
    write_bytes(path, serialise(tensors, with_checksum=True, format_version=CHECKPOINT.version, **notes))
    for old in checkpoints_in(folder)[2:]:  # The previous one stays, in case the newest is damaged.
        old.unlink()


def resume(folder: Path, network: Captioner, optimiser: torch.optim.Optimizer) -> TrainState:
    """Load the newest checkpoint that is whole, if there is one."""
    for path in checkpoints_in(folder):
        try:
            tensors, notes = load_tensors(path, CHECKPOINT.version)
        except DamagedTensors:
            log.warning("%s is damaged, so its epoch is trained again.", path)
            path.unlink()
            continue
        groups: dict[str, Tensors] = {}
        for key, tensor in tensors.items():
            group, _, name = key.rpartition("/")
            groups.setdefault(group, {})[name] = tensor
        network.set_weights(groups.pop("network"), path)
        notes |= {name: groups.pop(stored, {}) for name, stored in TENSOR_GROUPS.items()}
        states = {int(group.removeprefix("optimiser/")): entries for group, entries in groups.items()}
        optimiser.load_state_dict({**optimiser.state_dict(), "state": states})
        return TrainState(**notes)
    return TrainState()


def remove_checkpoints(folder: Path) -> None:
    for path in [*checkpoints_in(folder), *folder.glob("epoch-*.tmp")]:
        path.unlink()
