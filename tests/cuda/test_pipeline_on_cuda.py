"""Whole runs in this process, since the emulated device does not reach into another."""

import luigi
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from data.demo import generate_demo
from models.captioners.registry import CAPTIONERS
from pipeline.captioning import load_model
from pipeline.captioning.streaming import stream_captions
from pipeline.decoding.views import Source
from pipeline.executors.gpus import usable_gpus
from pipeline.explain import trace_caption
from pipeline.features.engines import TorchEngine
from pipeline.runtime.devices import choose_device
from pipeline.training.trainer import Trainer
from pipeline.upkeep.machine import check_device
from tasks import RunAll, Train
from tests.tasks.folders import newest, read
from tests.tiny_vlm import write_checkpoint

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

SMALLEST = (
    "java=false,precision=float16,extraction_batch=4,frames=2,frame_size=64,clip_size=32,clip_frames=2,"
    "width=16,embedding=16,attention_width=8,epochs=1,min_steps=2,max_words=4,beam_size=2,averaging=1,"
    "saat.self_critical_epochs=1,marn.memory_epochs=1,picknet.frames=6,picknet.adaptation_epochs=1,"
    "saat.detector_size=64,best.samples=6,best.neighbours=4,"
    "weights.resnet18=random,weights.inflated-resnet18=random,weights.cells=random"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    generate_demo(folder / "dataset", 12)
    return folder


def build(stage, folder, settings, **parameters):
    """Runs share their features, since each test has a seed of its own."""
    places = {"dataset": folder / "dataset", "work_dir": folder / "work"}
    task = stage(**places, preset="demo", set=f"{SMALLEST},{settings}", **parameters)
    return luigi.build([task], local_scheduler=True, log_level="WARNING")


def test_auto_the_usable_gpus_and_the_doctor_agree():
    assert choose_device("auto").type == "cuda"
    assert usable_gpus("auto", works_here=True)
    assert check_device().note.startswith("cuda, ")


def test_every_captioner_is_trained_and_captions_files(folder, tiny_vlm, low_precision, monkeypatch):
    seen, launch, step = set(), TorchEngine.launch, Trainer.train_step

    def watched(method):
        return lambda self, *given: seen.add((method, self.device.type, self.dtype)) or method(self, *given)

    monkeypatch.setattr(TorchEngine, "launch", watched(launch))
    monkeypatch.setattr(Trainer, "train_step", watched(step))
    seed = 1 + (low_precision == torch.float16)
    settings = f"seed={seed},vlm.model={tiny_vlm},vlm.max_tokens=6,vlm.samples=3,vlm.grounding_weight=0"
    names = [name for name in CAPTIONERS if name != "server"]
    assert build(RunAll, folder, settings, captioners=",".join(names))
    assert set(read(folder / "work/results.json")["captioners"]) >= set(names)

    clip = folder / "dataset/clips/clip0000.mp4"
    for name in names:
        with load_model(folder / "work/models" / name) as model:
            assert all(
                parameter.is_cuda and parameter.isfinite().all() for parameter in model.network.parameters()
            )
            assert (caption := model.caption(clip))
            assert name == "vlm" or caption == trace_caption(model, Source(str(clip)), None).caption
            if name == "picknet":
                assert next(stream_captions(model, clip))[1]
    assert seen == {(launch, "cuda", torch.float16), (step, "cuda", low_precision)}


def test_a_model_sees_the_same_features_on_the_cpu(folder):
    assert build(Train, folder, "seed=3", captioner="cam-rnn")
    trained, found = newest(folder / "work", "trained/cam-rnn-*"), []
    for device in ("cuda", "cpu"):
        with load_model(trained, device) as model:
            inputs = model.features(model.decode(Source(str(folder / "dataset/clips/clip0001.mp4")))).inputs
            found.append(torch.cat([features.values.flatten().cpu() for features in inputs.values()]))
    assert torch.cosine_similarity(*found, dim=0) > 0.999


def test_the_pretrained_captioner_runs_in_half_precision_with_fused_attention(
    folder, tmp_path, low_precision, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    checkpoint = write_checkpoint(tmp_path / "vlm", head_width=16)  # fused kernels need a multiple of 8
    source, found, dtypes = Source(str(folder / "dataset/clips/clip0001.mp4")), [], set()
    for device in ("cpu", "cuda"):
        settings = f"vlm.model={checkpoint},vlm.max_tokens=6,vlm.grounding_weight=0"
        with load_model(device=device, settings=settings) as model:
            assert model.precision == "int8"
            videos = model.features(model.decode(source))
            found.append(videos.inputs["frames"].values.flatten().float().cpu())
    [(engine, _, _)] = model.extractor.passes
    assert engine.dtype == torch.float16
    assert torch.cosine_similarity(*found, dim=0) > 0.99

    output = model.network.language.model.get_output_embeddings()
    output.register_forward_hook(lambda _, inputs, logits: dtypes.add(logits.dtype))
    fused = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
    is_emulated = torch.cuda.get_device_name() == "emulated"  # which has no fused kernels to choose from
    with sdpa_kernel(SDPBackend.MATH if is_emulated else fused):
        assert model.generate(videos)[0].text
    assert dtypes == {torch.bfloat16 if low_precision == torch.bfloat16 else torch.float32}
