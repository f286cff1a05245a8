"""ResNet-50 alone in each engine, and the matrix product that limits it, by turns.

    python -m benchmarks.engines [--rounds 8]

Taking turns lets a shared machine's changes of speed fall on all alike. The weights are random.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from models.backbones.family import build_network
from models.backbones.network import load_backbone
from models.backbones.weights import fetch_backbone
from models.captioners.spec import Stream
from pipeline.features.engine_choice import choose_engine
from pipeline.features.engines import Engine, EngineOptions, TorchEngine
from pipeline.features.recipes import Recipe
from pipeline.upkeep.cpu import cpu_name

GFLOP_A_FRAME = 8.2
FRAMES, BATCH = 16, 4


@torch.no_grad()
def compare(rounds: int, folder: Path) -> None:
    fetch_backbone("resnet50", "random", folder)
    backbone, frames = load_backbone(folder), list(np.zeros((FRAMES, 1, 224, 224, 3), np.uint8))
    recipes = (
        Recipe(Stream("resnet50", "pooled"), folder, precision=precision) for precision in ("float32", "int8")
    )
    options = EngineOptions("onnx", folder / "engines")
    onnx, int8 = (choose_engine(recipe, torch.device("cpu"), options) for recipe in recipes)
    plain, matrix = build_network(backbone.spec, random=True), torch.randn(2048, 2048)

    def run(engine: Engine, size: int) -> float:
        for start in range(0, FRAMES, size):
            engine.launch(frames[start : start + size], size, lambda layers: [layers])()
        return FRAMES

    ways = {  # each returns the frames that it did, or had the arithmetic for
        "matrix product": lambda: sum(len(matrix @ matrix) ** 3 * 2e-9 for _ in range(8)) / GFLOP_A_FRAME,
        "ONNX Runtime in int8": lambda: run(int8, FRAMES),
        "ONNX Runtime": lambda: run(onnx, FRAMES),
        "PyTorch, channels-last": lambda: run(TorchEngine(backbone), BATCH),
        "plain PyTorch": lambda: sum(len(plain(x)["pooled"]) for x in torch.zeros(4, BATCH, 3, 224, 224)),
    }
    print(cpu_name())
    rates = np.zeros((rounds, len(ways)))
    for round_rates in rates:
        for place, work in enumerate(ways.values()):
            started = time.perf_counter()
            round_rates[place] = work() / (time.perf_counter() - started)
    for name, engine_rates in zip(ways, rates.T, strict=True):
        spread = f"{engine_rates.min():.1f} to {engine_rates.max():.1f}"
        median, fraction = np.median(engine_rates), np.median(engine_rates / rates[:, 0])
        print(f"{name}: {median:.1f} frames/s ({spread}), {fraction:.0%} of the matrix product's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=8)
    with tempfile.TemporaryDirectory() as folder:
        compare(parser.parse_args().rounds, Path(folder))


if __name__ == "__main__":
    main()
