"""The pretrained captioner through the commands, on a generated checkpoint."""

import json
import re
import shutil

import luigi
import pytest
from PIL import Image
from torch.nn import functional

from data.demo import draw_scene, encode
from models.backbones.registry import BACKBONES
from models.errors import ModelError
from pipeline.captioning import load_model
from pipeline.runtime.errors import PipelineError
from pipeline.trained.folder import read_model
from pipeline.trained.networks import load_network
from pipeline.training.trainer import Trainer
from tasks import CaptionFiles, RunAll, Score, Train
from tasks.commands import main
from tests.tasks.folders import read
from tests.tasks.pictures import SHADES, captured, damage
from tests.tiny_vlm import write_checkpoint

SMALL = (
    "java=false,engine=torch,vlm.max_tokens=8,vlm.learning_rate=0.01,vlm.min_steps=100,vlm.batch_size=5,"
    "grounding=false,vlm.grounding_weight=0"  # test_index.py has grounding, since it has the real SigLIP.
)


@pytest.fixture(autouse=True)
def assets(tmp_path, monkeypatch):
    """The user's cache."""
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets")
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return tmp_path / "assets"


@pytest.fixture
def attempt(pictures, tiny_vlm):
    def run(stage, settings="", **flags):
        flags = {"dataset": pictures.dataset, "work_dir": pictures.work, "preset": "finetune", **flags}
        settings = f"{SMALL},vlm.model={tiny_vlm},{settings}".strip(",")
        options = {"local_scheduler": True, "log_level": "WARNING"}
        return captured(lambda: luigi.build([stage(set=settings, **flags)], **options))

    return run


@pytest.fixture
def run(attempt):
    def succeed(*arguments, **flags):
        done = attempt(*arguments, **flags)
        assert done.succeeded, done.log
        return done

    return succeed


def rewrite(pictures, change):
    """Change the rows of captions.csv, each a list of file, caption and split."""
    table = pictures.dataset / "captions.csv"
    header, *rows = (line.split(",") for line in table.read_text().splitlines())
    rows = change(rows)
    table.write_text("".join(",".join(row) + "\n" for row in [header[: len(rows[0])], *rows]))


def test_fine_tuning_publishes_a_model_that_needs_nothing_else(pictures, run, tmp_path):
    rewrite(pictures, lambda rows: [[file, caption.capitalize(), split] for file, caption, split in rows])
    done = run(RunAll)
    assert "The preset finetune" in done.log and "Warning" not in done.log
    results, page = read(pictures.work / "results.json"), (pictures.work / "report.html").read_text()
    assert results["captioners"]["vlm"]["CIDEr"] > 100 > results["variants"]["vlm/zero-shot"]["CIDEr"]
    assert results["captioners"]["vlm"]["distinct"] == 100
    assert page.index("Before and after fine-tuning") < page.index("<h2>Scores")

    model = pictures.work / "models/vlm"
    base = "backbones/smolvlm/language/model.safetensors"
    assert (model / base).samefile(pictures.only("weights/smolvlm-*/language/model.safetensors"))
    moved = shutil.copytree(model, tmp_path / "moved")
    assert run(RunAll).stages == []
    shutil.rmtree(pictures.work)
    with load_model(moved) as loaded:
        captions = [loaded.caption(pictures.dataset / f"p{number}.bmp") for number in (12, 13, 14)]
    assert captions == [f"A {shade} picture" for shade in SHADES]

    damage(moved / base)
    with load_model(moved) as loaded:  # It reads its export, and not these weights.
        assert loaded.caption(pictures.dataset / "p12.bmp") == captions[0]
    with pytest.raises(ModelError, match="language is missing or damaged"):
        load_model(moved, settings="engine=torch")


def test_frames_are_encoded_once_for_every_prompt_seed_and_copy_of_the_model(run, tiny_vlm, tmp_path):
    run(Train, "vlm.min_steps=1")
    again = run(Train, "vlm.min_steps=1,vlm.prompt=Say it, briefly.,seed=2")
    assert again.stages == ["Train vlm-lora", "Train vlm-choice", "Train vlm"]
    copy = shutil.copytree(tiny_vlm, tmp_path / "copy")
    assert run(Train, f"vlm.min_steps=1,vlm.model={copy}").stages == []
    other = run(Train, f"vlm.min_steps=1,vlm.model={write_checkpoint(copy, seed=1)}")
    assert "ExtractFeatures smolvlm-grid-x1" in other.stages


def test_an_interrupted_fine_tuning_resumes_to_the_same_adapter(pictures, run, attempt, monkeypatch):
    settings, step, taken = "vlm.min_steps=10,checkpoint_minutes=0", Trainer.train_step, []
    run(Train, settings, work_dir=pictures.work / "whole")

    def failing(trainer, *arguments):
        if len(taken) == 6:
            raise PipelineError("The power is cut.")
        taken.append(1)
        return step(trainer, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_step", failing)
        assert not attempt(Train, settings).succeeded
    assert "resuming after batch 6" in run(Train, settings).log
    whole, resumed = (
        pictures.only(f"{parent}trained/vlm-*/weights.safetensors") for parent in ("whole/", "")
    )
    assert whole.read_bytes() == resumed.read_bytes()


def test_with_no_epochs_it_reads_only_the_test_split_and_is_the_zero_shot_variant(pictures, run):
    done = run(RunAll, "vlm.epochs=0")
    assert "smolvlm-grid-x1: 3 items" in done.log
    assert "vlm does not beat one constant sentence" in done.log
    as_it_comes = read(pictures.work / "vlm.predictions.json")
    run(Score, "vlm.samples=4,vlm.neighbours=2")
    assert read(pictures.only("predictions/*/predictions-zero-shot.json")) == as_it_comes

    rewrite(pictures, lambda rows: [row for row in rows if row[2] == "test"])
    run(RunAll, "vlm.epochs=0")
    assert read(pictures.work / "vlm.predictions.json") == as_it_comes
    assert read(pictures.work / "results.json")["baselines"] == {}
    assert pictures.reelcap("compare").succeeded


def test_many_captions_an_item_are_decoded_by_mbr_also_with_no_validation_split(pictures, run):
    rewrite(pictures, lambda rows: [row for row in rows if row[2] != "val"] * 5)
    assert "vlm.samples=" in run(RunAll).log
    assert (pictures.work / "models/vlm/library.safetensors").exists()
    row = read(pictures.work / "results.json")["captioners"]["vlm"]
    assert row["CIDEr"] > 100 and "validation CIDEr" not in row


def test_a_tiny_data_set_is_trained_on_whole_and_not_scored(pictures, run, attempt, tiny_vlm, reelcap):
    run(RunAll, "vlm.min_steps=1")
    rewrite(pictures, lambda rows: [row[:2] for row in rows])
    flags = ["--work-dir", pictures.work, "--set", f"{SMALL},vlm.model={tiny_vlm}"]
    log = reelcap("train", pictures.dataset / "captions.csv", *flags).stderr
    assert "too few to score" in log and "trained on 15 captions" in log
    assert not re.search(r"[1-9]\d* (val|test)\b", log)  # No split is named that the run does not use.
    assert f"--model {pictures.work / 'models/vlm'}" in log
    assert not list(pictures.work.glob("results.*"))  # those of the run before are of another model

    pictures.clean()
    assert run(RunAll).stages == []
    assert "has no scores" in pictures.reelcap("compare").log
    with pytest.raises(PipelineError, match="no test split"):
        attempt(RunAll, seeds="1,2")
    assert "15 test" in run(Score, "vlm.epochs=0").log


def test_dask_workers_extract_train_and_caption(pictures, run):
    run(Score, "vlm.samples=0", executor="dask")
    assert read(pictures.only("scores/*/results.json"))["captioners"]["vlm"]["CIDEr"] > 100


def test_training_goes_on_from_a_fine_tuned_model(pictures, run, attempt, tmp_path):
    run(RunAll, "vlm.samples=0")  # as with no epochs
    places = {"init_from": pictures.work / "models/vlm", "work_dir": tmp_path / "more"}
    with pytest.raises(PipelineError, match="given twice"):
        attempt(RunAll, **places)
    for settings in ("vlm.learning_rate=1e-9", "vlm.epochs=0"):
        run(RunAll, f"vlm.model=,vlm.min_steps=1,{settings}", **places)
        assert read(tmp_path / "more/vlm.predictions.json") == read(pictures.work / "vlm.predictions.json")


def test_fine_tuning_cuts_no_caption_by_default(pictures, run, tmp_path, monkeypatch):
    settings, loss, targets = "vlm.max_tokens=0,vlm.min_steps=1,vlm.samples=0", functional.cross_entropy, []

    def counting(logits, target, **options):
        targets.append(len(target))
        return loss(logits, target, **options)

    rewrite(pictures, lambda rows: [row for row in rows if row[2] == "train"][:1])
    run(Train, settings)
    rewrite(pictures, lambda rows: [[file, "xyz" * 200, split] for file, _, split in rows])
    monkeypatch.setattr(functional, "cross_entropy", counting)
    start = pictures.only("trained/vlm-*/")
    run(Train, f"{settings},vlm.model=", init_from=start, work_dir=tmp_path / "continued")
    run(Train, settings, work_dir=tmp_path / "new")
    assert targets == [602, 602]  # The tokens are a space, each letter and the end token.
    for work in (tmp_path / "continued", tmp_path / "new"):
        card = read_model(next(work.glob("trained/vlm-*/")))
        assert load_network(card.spec, card.folder, card.pretrained)[0].spec.max_tokens == 601


def test_every_route_with_no_model_gives_the_same_captions(
    pictures, run, tiny_vlm, reelcap, assets, tmp_path
):
    (folder := tmp_path / "media").mkdir()
    encode(draw_scene(1), folder / "a.mp4")
    Image.new("RGB", (50, 20), "red").save(folder / "b.png")
    settings = f"vlm.model={tiny_vlm},vlm.max_tokens=8,vlm.grounding_weight=0"
    lines = reelcap("caption", folder, "--json", "--set", settings).stdout.splitlines()
    captions = [json.loads(line)["caption"] for line in lines]
    assert len(set(captions)) == 2

    with load_model(settings=settings) as model:
        assert [model.caption(folder / name) for name in ("a.mp4", "b.png")] == captions
    with load_model(settings=settings, prompt="What colour is it?") as model:
        assert model.caption(folder / "a.mp4") != captions[0]
    assert len(list(assets.rglob("model.json"))) == 1

    run(CaptionFiles, dataset=folder, preset="")
    written = pictures.only("captions/*/captions.jsonl").read_text().splitlines()
    assert [json.loads(line)["caption"] for line in written] == captions


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "vlm.model=./absent,vlm.grounding_weight=0"], "Set vlm.model"),
        (["--set", "vlm.frams=2"], "Did you mean 'frames'"),
        (["--set", "vlm.family=resnet50"], "not a family"),
        (["--prompt", "x" * 5000, "--set", "vlm.model=MODEL,vlm.grounding_weight=0"], "Shorten it"),
        (["--set", "vlm.frames=128"], "Set vlm.frames to 121 or less"),
        (["--stream"], "no --stream"),
        (["--model", "m", "--set", "vlm.frames=1"], "not both"),
    ],
)
def test_what_cannot_work_is_refused(pictures, tiny_vlm, flags, cause):
    flags = [flag.replace("MODEL", str(tiny_vlm)) for flag in flags]
    done = captured(lambda: main(["caption", str(pictures.dataset / "p00.bmp"), *flags]) == 0)
    assert not done.succeeded and cause in done.log


def test_a_mistyped_file_downloads_nothing(assets):
    assert "does not exist" in captured(lambda: main(["caption", "absent.mp4"])).log
    assert not assets.exists()


def test_another_captioner_takes_no_prompt(finished):
    with pytest.raises(PipelineError, match="marn takes no prompt"):
        load_model(finished.work / "models/marn", prompt="Why?")


def test_the_default_model_says_what_stock_transformers_says(tmp_path):
    from transformers import AutoModelForImageTextToText, AutoProcessor

    picture, prompt = Image.new("RGB", (512, 512), "white"), "What is in the picture? Answer briefly."
    picture.paste("red", (100, 100, 400, 400))
    picture.save(tmp_path / "square.png")
    try:
        settings = "vlm.frames=1,vlm.beam_size=1,vlm.max_tokens=40,precision=float32,vlm.grounding_weight=0"
        model = load_model(prompt=prompt, settings=f"{settings},vlm.merging=0")
    except ModelError as error:
        if "hub cannot be reached" not in str(error):
            raise
        pytest.skip("the Hugging Face hub cannot be reached")
    with model:
        ours = model.caption(tmp_path / "square.png")
    shutil.rmtree(model.card.folder)

    name = BACKBONES["smolvlm"].weights
    processor = AutoProcessor.from_pretrained(name, do_image_splitting=False, size={"longest_edge": 512})
    content = [{"type": "image"}, {"type": "text", "text": prompt}]
    chat = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    inputs = processor(text=chat, images=[picture], return_tensors="pt")
    stock = AutoModelForImageTextToText.from_pretrained(name, dtype="float32")
    said = stock.generate(**inputs, max_new_tokens=40, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    assert ours == processor.decode(said, skip_special_tokens=True).strip()
    assert "red" in ours
