"""The checks of `reelcap doctor`: the device, int8, Java, the decoders and the downloaded weights."""

import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch

from data.demo import draw_scene, encode
from models.backbones.card import CARD_FILE, BackboneCard
from models.backbones.registry import BACKBONES
from pipeline.decoding import DECODERS
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import Source, View
from pipeline.features.onnx_export import ExportError, as_export_error
from pipeline.features.weights import is_downloaded
from pipeline.runtime.devices import ADVICE, find_device
from pipeline.runtime.errors import PipelineError
from pipeline.scoring.java import find_java
from pipeline.scoring.tokenizers import tokenize_captions
from pipeline.storage.outputs import read_record
from pipeline.upkeep.cpu import cpu_name, layer_seconds

LEAST_GAIN = 1.3  # If int8 is not this many times as fast, it is hardly worth its rounding.


class Diagnosis(NamedTuple):
    subject: str
    state: str  # "ok", "absent" where a run can do without it, or "broken"
    note: str


def check_device() -> Diagnosis:
    try:
        device, fault = find_device()
    except PipelineError as error:
        return Diagnosis("device", "broken", str(error))
    if fault:
        cause = f"torch {torch.__version__} cannot use the GPU: {fault}"
        return Diagnosis("device", "absent", f"work will run on the CPU, since {cause}. {ADVICE}")
    is_cuda = device.type == "cuda"
    name = torch.cuda.get_device_name(device) if is_cuda else f"{torch.get_num_threads()} threads"
    return Diagnosis("device", "ok", f"{device.type}, {name}; torch {torch.__version__}")


def check_int8() -> Diagnosis:
    try:
        with as_export_error():
            seconds = layer_seconds()
    except ExportError as error:
        return Diagnosis("int8", "absent", f"networks will run in PyTorch, since none exports ({error})")
    int8, float32 = 1000 * seconds["int8"], 1000 * seconds["float32"]
    timing = f"a layer takes {int8:.1f} ms, and {float32:.1f} ms in float32"
    advice = ". That gains little, so consider precision=float32" if float32 < LEAST_GAIN * int8 else ""
    return Diagnosis("int8", "ok", f"{timing}, on {cpu_name()}{advice}")


def check_java() -> Diagnosis:
    java = find_java()
    if java is None:
        return Diagnosis("Java", "absent", "scores will lack METEOR. Install a Java runtime")
    try:
        tokenize_captions(["A test."], java)
    except PipelineError as error:
        return Diagnosis("Java", "broken", str(error))
    return Diagnosis("Java", "ok", java)


def check_decoders() -> Iterator[Diagnosis]:
    with TemporaryDirectory() as folder:
        clip = Path(folder) / "clip.mp4"
        encode(draw_scene(0), clip)
        for name in DECODERS:
            failed = "broken" if name == DECODERS[0] else "absent"
            try:
                with DecoderProcess(name) as process:
                    [samples] = process.decode(Source(str(clip)), [View(2, 32, (32, 32))])
            except PipelineError as error:
                yield Diagnosis(name, failed, str(error))
                continue
            works = samples.decoder == name
            yield Diagnosis(name, "ok" if works else failed, f"a test clip was decoded by {samples.decoder}")


def check_weights(work_dir: Path) -> Iterator[Diagnosis]:
    """Check which weights are already on disk, without using the network."""
    folders = (card.parent for card in work_dir.glob(f"weights/[!.]*/{CARD_FILE}"))
    fetched = sorted({BackboneCard.load(folder).name for folder in folders if read_record(folder)})
    on_hub = (spec for spec in BACKBONES.values() if spec.weights and "://" not in spec.weights)
    cached = [spec.name for spec in on_hub if is_downloaded(spec.weights)]
    for place, names in ((str(work_dir), fetched), ("the Hugging Face cache", cached)):
        yield Diagnosis("weights", "ok" if names else "absent", f"in {place}: {', '.join(names) or 'none'}")


def check_machine(work_dir: Path) -> Iterator[Diagnosis]:
    yield Diagnosis("reelcap", "ok", f"{version('reelcap')} on Python {sys.version.split()[0]}")
    yield check_device()
    yield check_int8()
    yield check_java()
    yield from check_decoders()
    yield from check_weights(work_dir)
