"""Features from files to a store, as whole processes, beside another program that does the same.

    python -m benchmarks.extraction FOLDER [--backbone resnet50] [--frames 1500] [--peer CHECKOUT]

Both sides take every frame of the folder's first videos, with the same weights, which are downloaded and
exported beforehand. With --peer the other is a checkout of v-iashin/video_features, whose dependencies must
be importable. Without it, the other is a plain loop on torchvision or `transformers`. Its batch size is the
one that is fastest on the first eighth of the videos.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import av
import numpy as np
import timm
import torch
from safetensors.torch import load_file

from benchmarks.turns import BIN, STOCK, by_turns, output_of
from pipeline.features.store import open_store

CHECKPOINT = "hub/checkpoints/resnet50-0676ba61.pth"  # where torchvision looks, under TORCH_HOME
STOCK_NAMES = {"resnet50": "resnet50", "siglip-base": "siglip"}


class Comparison:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.device = options, folder, options.device
        self.lengths: dict[Path, int] = {}
        self.features: dict[str, np.ndarray] = {}  # of the latest run in each precision
        for video in sorted(path for path in options.folder.rglob("*") if path.suffix in (".mp4", ".avi")):
            with av.open(video) as file:
                self.lengths[video.absolute()] = sum(1 for packet in file.demux(video=0) if packet.size)
            if sum(self.lengths.values()) >= options.frames:
                break

    def check_count(self, side: str, rows: int, videos: Sequence[Path]) -> None:
        if rows != (frames := sum(self.lengths[video] for video in videos)):
            raise SystemExit(f"{side} wrote {rows} rows for {frames} frames")

    def ours(self, precision: str, videos: Sequence[Path], frames: int = 0) -> None:
        dataset = Path(tempfile.mkdtemp(dir=self.folder))
        for video in videos:
            (dataset / video.name).symlink_to(video)
        command = [BIN / "luigi", "--module", "tasks", "ExtractFeatures", "--backbone", self.options.backbone]
        settings = f"frames={frames or max(self.lengths.values())},device={self.device},precision={precision}"
        output_of([*command, "--dataset", dataset, "--set", settings], cwd=self.folder)
        [store] = map(open_store, self.folder.glob("work/features/[!.]*"))
        self.features[precision] = np.concatenate([store[item_id] for item_id in store.ids])
        if not frames:
            self.check_count("reelcap", len(self.features[precision]), videos)
        for subdirectory in ("shards", "features"):
            shutil.rmtree(self.folder / "work" / subdirectory)

    def theirs(self, batch_size: str, videos: Sequence[Path]) -> None:
        out = Path(tempfile.mkdtemp(dir=self.folder))
        command = [*STOCK, STOCK_NAMES[self.options.backbone], batch_size, self.device, out, *videos]
        if self.options.peer:
            command = [sys.executable, "main.py", "feature_type=resnet", "model_name=resnet50"]
            command += [f"device={self.device}", f"batch_size={batch_size}", "on_extraction=save_numpy"]
            command += [f"output_path={out}", f"tmp_path={out}/tmp", f"video_paths={list(map(str, videos))}"]
        settings = {"TORCH_HOME": str(self.folder), "HF_HUB_OFFLINE": "1"}
        output_of(command, cwd=self.options.peer, env=os.environ | settings)
        rows = sum(len(array) for path in out.rglob("*.npy") if (array := np.load(path)).ndim == 2)
        self.check_count("the other side", rows, videos)

    def share_weights(self) -> None:
        if self.options.backbone != "resnet50":
            from transformers import AutoImageProcessor

            AutoImageProcessor.from_pretrained("google/siglip-base-patch16-224")
            return
        network, [fetched] = timm.create_model("resnet50"), self.folder.glob("work/weights/*/*.safetensors")
        network.load_state_dict(load_file(fetched), strict=False)
        (self.folder / CHECKPOINT).parent.mkdir(parents=True)
        torch.save(network.state_dict(), self.folder / CHECKPOINT)

    def run(self) -> None:
        videos, precisions = list(self.lengths), self.options.precisions.split(",")
        first, frames = videos[: 1 + len(videos) // 8], sum(self.lengths.values())
        print(f"{len(videos)} videos, {frames:,} frames, {self.device}")
        for precision in precisions:
            self.ours(precision, first, frames=1)
        self.share_weights()
        best, *others = sizes = self.options.batch_sizes.split(",")
        if others:
            trial = by_turns({f"batch {size}": partial(self.theirs, size, first) for size in sizes}, 1)
            best = min(trial, key=trial.__getitem__).split()[1]
        sides = {f"reelcap in {precision}": partial(self.ours, precision, videos) for precision in precisions}
        sides[f"the other at batch {best}"] = partial(self.theirs, best, videos)
        seconds = by_turns(sides, self.options.rounds)
        print("frames a second:", ", ".join(f"{frames / elapsed:.1f}" for elapsed in seconds.values()))
        if len(precisions) == 2:
            cosines = torch.cosine_similarity(*map(torch.from_numpy, self.features.values()))
            print(f"the cosine of the two precisions: {cosines.mean():.4f}, and {cosines.min():.4f} at least")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backbone", default="resnet50", choices=STOCK_NAMES)
    parser.add_argument("--precisions", default="int8,float32")
    parser.add_argument("--frames", type=int, default=1500)
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--batch-sizes", default="1,4,16")
    parser.add_argument("--rounds", type=int, default=2)
    with tempfile.TemporaryDirectory() as folder:
        Comparison(parser.parse_args(), Path(folder)).run()


if __name__ == "__main__":
    main()
