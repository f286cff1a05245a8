from argparse import Namespace
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

from models.backbones.checkpoints import read_tensors

TENSORS = {"conv.weight": torch.ones(2), "blocks.0.weight": torch.zeros(3), "blocks.0.bias": torch.ones(3)}


def named(prefix):
    return {prefix + key: tensor for key, tensor in TENSORS.items()}


def lightning(tensors):
    return {
        "pytorch-lightning_version": "2.4",
        "state_dict": tensors,
        "hyper_parameters": defaultdict(list, a=[1]),
    }


@pytest.mark.parametrize(
    "saved",
    [
        named("_orig_mod."),
        named("module._orig_mod."),
        {key.replace(".0.", ".0._orig_mod."): tensor for key, tensor in TENSORS.items()},
        {"state_dict": TENSORS, "args": Namespace(data=Path("x"), lr=0.1), "metric": np.float64(0.5)},
        lightning(TENSORS),
        lightning(named("resnet.")),
        lightning(named("model._orig_mod.") | {"loss.weight": torch.ones(1)}),
    ],
)
def test_what_training_scripts_save_is_read(tmp_path, saved):
    torch.save(saved, tmp_path / "last.ckpt")
    torch.testing.assert_close(read_tensors(tmp_path / "last.ckpt"), TENSORS)


def test_a_saved_setting_is_never_called(tmp_path):
    class Writes:
        def __reduce__(self):
            return exec, (f"open({str(tmp_path / 'written')!r}, 'w')",)

    torch.save({"state_dict": TENSORS, "args": Writes()}, tmp_path / "last.ckpt")
    assert read_tensors(tmp_path / "last.ckpt").keys() == TENSORS.keys()
    assert not (tmp_path / "written").exists()
