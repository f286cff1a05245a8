"""Zero-shot captions as whole processes, with their CIDEr: `reelcap caption` beside other ways to get them.

    python -m benchmarks.zero_shot DATASET [--stock] [--checkout DIR] [--server URL] [--set K=V]...

All sides have the same model and frames, and warm caches. By default reelcap answers two prompts and runs
SigLIP. `--stock` is `transformers`, which answers one prompt greedily. `--server` is reelcap's client of a
server that you have started, whose own start is not timed. Each `--set` adds reelcap with those settings.
"""

import argparse
import json
import os
import tempfile
from functools import partial
from pathlib import Path

from pycocoevalcap.cider.cider import Cider

from benchmarks.turns import BIN, STOCK, by_turns, output_of
from data.readers import read_corpus
from data.tokens import tokenize
from models.backbones.registry import find_backbone
from models.captioners.vlm_spec import VlmSpec


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--stock", action="store_true")
    parser.add_argument("--checkout", type=Path)
    parser.add_argument("--server")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--clips", type=int, default=30)
    parser.add_argument("--split", default="val")
    parser.add_argument("--rounds", type=int, default=2)
    options, spec = parser.parse_args(), VlmSpec()
    corpus = read_corpus(options.dataset)
    items = {str(corpus.media_path(item)): item for item in corpus.split(options.split)[: options.clips]}
    model = find_backbone(spec.family).weights
    ours = [BIN / "reelcap", "caption", "--json"]
    commands = {settings: [*ours, "--set", settings] for settings in options.set}
    if options.stock:
        commands["transformers"] = [*STOCK, "captions", model, spec.caption_prompt, spec.frames]
    if options.checkout:
        commands["the other checkout"] = ["env", f"PYTHONPATH={options.checkout.absolute()}", *ours]
    if options.server:
        limits = f"server.frames={spec.frames},server.max_tokens=64"
        commands["the server"] = [*ours, "--server", options.server, "--set", limits]
    commands["reelcap"] = ours
    outputs = {}

    def caption(side: str) -> None:
        outputs[side] = output_of(
            [*commands[side], *items], cwd=folder, env=os.environ | {"HF_HUB_OFFLINE": "1"}
        )

    with tempfile.TemporaryDirectory() as folder:
        for command in commands.values():  # This fills the caches.
            output_of([*command, next(iter(items))], cwd=folder)
        by_turns({side: partial(caption, side) for side in commands}, options.rounds)
    references = {
        file: [" ".join(tokenize(caption)) for caption in item.captions] for file, item in items.items()
    }
    for side, output in outputs.items():
        captions = {entry["file"]: entry["caption"] for entry in map(json.loads, output.splitlines())}
        cider, _ = Cider().compute_score(references, {k: [" ".join(tokenize(captions[k]))] for k in items})
        print(f"{side}: CIDEr {100 * cider:.1f}, as in {list(captions.values())[:3]}")


if __name__ == "__main__":
    main()
