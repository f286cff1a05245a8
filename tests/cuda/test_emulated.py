"""The CUDA tests on the emulated device, which needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
# One of each kind, and of each family that makes tensors of its own. A real GPU is given them all.
BACKBONES = (
    "resnet18",
    "dinov2-small",
    "inflated-resnet18",
    "x3d-xs",
    "xclip-base",
    "detr",
    "cells",
    "whisper-tiny",
    "grey",
)
# Whole runs are emulated with loss scaling only. Each captioner's loss is still checked in both precisions.
SELECTED = "on_cuda and not (test_every_captioner_is_trained and bfloat16)"
GROUPS = {
    "extraction": [
        "tests/pipeline/features/test_extractor.py",
        *(f"tests/cuda/test_backbones_on_cuda.py::test_features_agree_with_the_cpus[{n}]" for n in BACKBONES),
    ],
    "training and search": [
        "tests/cuda/test_captioners_on_cuda.py",
        "tests/pipeline/training/test_trainer.py",
        "tests/models/captioners/test_search.py",
    ],
    "whole runs": ["tests/cuda/test_pipeline_on_cuda.py"],
}


def python(*arguments):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def emulation():
    if torch.cuda.is_available():
        pytest.skip("the CUDA tests run on this machine's own GPU")
    trial = python("-m", "tests.cuda.emulation")
    if trial.returncode:
        cause = (trial.stderr.strip().splitlines() or [f"status {trial.returncode}"])[-1]
        pytest.skip(f"CUDA cannot be emulated with torch {torch.__version__} on {sys.platform}: {cause}")


@pytest.mark.usefixtures("emulation")
@pytest.mark.parametrize("group", GROUPS)
def test_the_emulated_device_passes(group):
    done = python("-m", "pytest", "-q", "-p", "tests.cuda.emulation", "-k", SELECTED, *GROUPS[group])
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed" in done.stdout and "needs CUDA" not in done.stdout
