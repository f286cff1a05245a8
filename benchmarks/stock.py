"""What users write without reelcap. The benchmarks run each as a process, which imports only what it needs.

python benchmarks/stock.py NAME ARGUMENT...
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any


def evenly_spaced(length: int, count: int) -> list[int]:
    count = min(count, length)
    return [(2 * number + 1) * length // (2 * count) for number in range(count)]


def pictures(video: str, count: int = sys.maxsize) -> Iterator[Any]:
    import av

    with av.open(video) as file:
        wanted = evenly_spaced(file.streams.video[0].frames, count)
        for number, frame in zip(range(wanted[-1] + 1), file.decode(video=0), strict=False):
            if number in wanted:
                yield frame.to_image()


def resnet50(batch_size: str, device: str, out: str, *videos: str) -> None:
    import numpy as np
    import torch
    from torchvision import models

    weights = models.ResNet50_Weights.IMAGENET1K_V1
    network, transform = models.resnet50(weights=weights).eval().to(device), weights.transforms()
    network.fc = torch.nn.Identity()
    for video in videos:
        frames = torch.stack([transform(picture) for picture in pictures(video)])
        with torch.inference_mode():
            features = torch.cat([network(batch.to(device)).cpu() for batch in frames.split(int(batch_size))])
        np.save(Path(out, Path(video).stem), features.numpy())


def siglip(batch_size: str, device: str, out: str, *videos: str) -> None:
    import numpy as np
    import torch
    from transformers import AutoImageProcessor, SiglipVisionModel

    name = "google/siglip-base-patch16-224"
    network, processor = (
        SiglipVisionModel.from_pretrained(name).to(device),
        AutoImageProcessor.from_pretrained(name),
    )
    for video in videos:
        frames = processor(list(pictures(video)), return_tensors="pt").pixel_values.to(device)
        with torch.inference_mode():
            features = torch.cat([network(batch).pooler_output for batch in frames.split(int(batch_size))])
        np.save(Path(out, Path(video).stem), features.cpu().numpy())


def load_captioner(name: str, prompt: str) -> Callable[[Iterable[Any]], str]:
    """At its fastest: greedy, with frames that are not cut into tiles, and stopping with the first clause."""
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    processor = AutoProcessor.from_pretrained(name, do_image_splitting=False)
    model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    tokenizer = processor.tokenizer
    stops = tokenizer.convert_tokens_to_ids(["<end_of_utterance>", *".,;:!?"])

    def caption(frames: Iterable[Any]) -> str:
        content = [{"type": "image", "image": frame} for frame in frames]
        chat = [{"role": "user", "content": [*content, {"type": "text", "text": prompt}]}]
        inputs = processor.apply_chat_template(
            chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        tokens = model.generate(**inputs, max_new_tokens=64, do_sample=False, eos_token_id=stops)
        return tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()

    return caption


def captions(name: str, prompt: str, frames: str, *videos: str) -> None:
    caption = load_captioner(name, prompt)
    for video in videos:
        print(json.dumps({"file": video, "caption": caption(pictures(video, int(frames)))}))


def index(embedder: str, rate: str, most: str, captioner: str, prompt: str, frames: str, video: str) -> None:
    """Cut a video into shots, embed `rate` frames a second of each, up to `most`, and caption `frames`."""
    import torch
    from PIL import Image
    from scenedetect import AdaptiveDetector, detect, open_video
    from transformers import AutoImageProcessor, SiglipVisionModel

    network, processor = (
        SiglipVisionModel.from_pretrained(embedder),
        AutoImageProcessor.from_pretrained(embedder),
    )
    caption, reader = load_captioner(captioner, prompt), open_video(video)

    def frames_between(first: int, stop: int, count: int) -> Iterator[Any]:
        for number in evenly_spaced(stop - first, count):
            reader.seek(first + number)
            yield Image.fromarray(reader.read()[..., ::-1])

    for start, end in detect(video, AdaptiveDetector(), start_in_scene=True):
        shot = start.frame_num, end.frame_num
        count = min(max(1, round((end.seconds - start.seconds) * float(rate))), int(most))
        with torch.inference_mode():
            pixels = processor(list(frames_between(*shot, count)), return_tensors="pt").pixel_values
            embedding = network(pixels).pooler_output.mean(0).tolist()
        text = caption(frames_between(*shot, int(frames)))
        print(json.dumps({"start": start.seconds, "embedding": embedding, "caption": text}))


def decode_all(video: str) -> None:
    import av

    with av.open(video) as file:
        file.streams.video[0].thread_type = "AUTO"
        print(sum(1 for _ in file.decode(video=0)))


def decord_frames(count: str, side: str, threads: str, *videos: str) -> None:
    import decord

    for video in videos:
        reader = decord.VideoReader(video, width=int(side), height=int(side), num_threads=int(threads))
        print(reader.get_batch(evenly_spaced(len(reader), int(count))).asnumpy().shape)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
