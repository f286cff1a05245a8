"""The 3D backbones as extraction runs them, beside the same networks in plain eager PyTorch.

    python benchmarks/clips.py [--backbones c3d,resnext101-3d] [--rounds 5] [--device cpu]

The weights are random, which changes no timing. The plain side is given normalised clips, and its best batch
size is reported.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import torch

from models.backbones.family import build_network
from models.backbones.network import load_backbone
from models.backbones.weights import fetch_backbone
from models.captioners.spec import Stream
from pipeline.features.engines import TorchEngine
from pipeline.features.recipes import view_for

PLAIN_BATCHES = (1, 4)


@torch.inference_mode()
def compare(name: str, rounds: int, device: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        card = fetch_backbone(name, "random", Path(folder))
        backbone = load_backbone(Path(folder)).to(device)
    engine, view = (
        TorchEngine(backbone, "float16" if device == "cuda" else "float32"),
        view_for(Stream(name), card),
    )
    plain, size = build_network(backbone.spec, random=True).to(device), engine.batch_size(view)
    pixels = torch.randint(256, (max(size, *PLAIN_BATCHES), *view.shape[1:]), dtype=torch.uint8)
    ordered = pixels.flip(-1) if card.preprocessing.bgr else pixels
    clips = ((ordered.to(device) - backbone.mean) / backbone.std).movedim(4, 1).contiguous()

    def ours() -> torch.Tensor:
        return engine.launch(list(pixels[:size].numpy()), size, lambda layers: [layers])()[0]["pooled"]

    def theirs(count: int) -> torch.Tensor:
        return plain(clips[:count])["pooled"].cpu()

    ways, seconds = {"reelcap": ours, **{n: partial(theirs, n) for n in PLAIN_BATCHES}}, defaultdict(list)
    cosine = torch.cosine_similarity(ours()[0].double(), theirs(1)[0].double(), dim=0)
    for _ in range(rounds):
        for way, work in ways.items():
            started = time.perf_counter()
            count = len(work())
            seconds[way].append((time.perf_counter() - started) / count)
    each = {way: statistics.median(timings) for way, timings in seconds.items()}
    best = min(PLAIN_BATCHES, key=each.__getitem__)
    print(
        f"{name}: reelcap {1000 * each['reelcap']:.0f} ms a clip, plain {1000 * each[best]:.0f} ms at batch "
        f"{best}: {each[best] / each['reelcap']:.2f}x; cosine {cosine:.7f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backbones", default="c3d,resnext101-3d")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    for name in options.backbones.split(","):
        compare(name, options.rounds, options.device)


if __name__ == "__main__":
    main()
