"""Judges sets of captions by SigLIP 2, which no decoding uses, and lays them out to be labelled blind.

    python -m benchmarks.truth DATASET OUT PREDICTIONS... [--items 100]

It prints each set's self-retrieval and share of distinct captions. OUT gets sheets of frames, and
captions.txt with each item's captions shuffled and unnamed. List the false captions' labels, such as 12b, in
OUT/false.txt, and run it again to count them for each set.
"""

import argparse
import json
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from transformers import AutoModel, AutoProcessor

from data.readers import read_corpus
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.stills import decode_stills
from pipeline.grounding.embeddings import pooled
from pipeline.grounding.score import distinct_share, finds_own_item
from pipeline.report.pictures import source_of
from pipeline.scoring.predictions import by_item_id

JUDGE = "google/siglip2-base-patch16-224"
JUDGED_FRAMES, SHOWN_FRAMES, TILE, ROWS = 2, 4, (154, 118), 10


def write_sheets(frames: list[list[Image.Image]], folder: Path) -> None:
    """Each sheet has two columns of numbered items."""
    width = TILE[0] * SHOWN_FRAMES + 12
    for first in range(0, len(frames), 2 * ROWS):
        sheet = Image.new("RGB", (2 * width, ROWS * (TILE[1] + 4)), "white")
        for place, images in enumerate(frames[first : first + 2 * ROWS]):
            x, y = place % 2 * width, place // 2 * (TILE[1] + 4)
            for column, image in enumerate(images):
                sheet.paste(image.resize(TILE), (x + column * TILE[0], y))
            ImageDraw.Draw(sheet).text(
                (x, y), str(first + place), "yellow", font_size=18, stroke_width=2, stroke_fill="black"
            )
        sheet.save(folder / f"frames-{first:03}.png")


def write_blind_captions(sets: dict[str, list[str]], folder: Path) -> None:
    rng, lines, key = random.Random(1), [], {name: [] for name in sets}
    for row, captions in enumerate(zip(*sets.values(), strict=True)):
        distinct = sorted(set(captions))
        rng.shuffle(distinct)
        labels = {caption: f"{row}{chr(ord('a') + place)}" for place, caption in enumerate(distinct)}
        lines.append("  ".join(f"[{label}] {caption}" for caption, label in labels.items()))
        for name, caption in zip(sets, captions, strict=True):
            key[name].append(labels[caption])
    (folder / "captions.txt").write_text("\n".join(lines) + "\n")
    (folder / "key.json").write_text(json.dumps(key))


@torch.no_grad()
def print_self_retrieval(frames: list[list[Image.Image]], sets: dict[str, list[str]]) -> None:
    model, processor = AutoModel.from_pretrained(JUDGE), AutoProcessor.from_pretrained(JUDGE)
    pixels = (processor(images=images, return_tensors="pt") for images in frames)
    items = np.stack([pooled(model.vision_model(**inputs).pooler_output.numpy()) for inputs in pixels])
    for name, captions in sets.items():
        texts = [caption.lower() for caption in captions]
        tokens = processor(
            text=texts, padding="max_length", truncation=True, max_length=64, return_tensors="pt"
        )
        found = finds_own_item(model.text_model(**tokens).pooler_output.numpy(), items)
        print(
            f"{name}: self-retrieval {np.mean(found):.0%}, distinct {distinct_share(captions):.0f}%",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("predictions", type=Path, nargs="+")
    parser.add_argument("--items", type=int, default=100)
    options = parser.parse_args()
    if (labelled := options.out / "false.txt").exists():
        false = set(labelled.read_text().split())
        for name, labels in json.loads((options.out / "key.json").read_text()).items():
            print(f"{name}: {sum(label in false for label in labels)} of {len(labels)} are false")
        return

    corpus = read_corpus(options.dataset)
    items = corpus.split("test")[: options.items]
    predictions = {path.name: by_item_id(path, corpus, "test", {}) for path in options.predictions}
    sets = {name: [captions[item.id] for item in items] for name, captions in predictions.items()}
    with DecoderProcess() as decoder:
        judged, shown = (
            [[*decode_stills(decoder, source_of(corpus, item), count, 512).values()] for item in items]
            for count in (JUDGED_FRAMES, SHOWN_FRAMES)
        )
    options.out.mkdir(parents=True, exist_ok=True)
    write_sheets(shown, options.out)
    write_blind_captions(sets, options.out)
    print_self_retrieval(judged, sets)


if __name__ == "__main__":
    main()
