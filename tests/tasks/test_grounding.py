"""Grounding with the real SigLIP: in the review sheet, in `reelcap score` and in fine-tuning."""

import csv
import json

import pytest

from pipeline.captioning import load_model
from pipeline.decoding.process import DecoderProcess
from tasks import RunAll, Train
from tests.chat_server import answer, chat_server
from tests.tasks.archives import SHAPES


def test_a_server_captions_the_shots_and_a_false_caption_is_exported_first(archive, tmp_path):
    said = iter(["a grey picture", "a red circle", "a man riding a horse", "a green triangle"])
    with chat_server() as server:
        server.respond = lambda _: answer(next(said))
        archive.run(settings="server.concurrency=1", server=server.url)
    assert archive.reelcap("export", "--index", "--to", sheet := tmp_path / "review.csv").succeeded
    captions = [row["caption"] for row in csv.DictReader(sheet.read_text(encoding="utf-8-sig").splitlines())]
    assert captions[0] == "a man riding a horse" and len(set(captions)) == 4


def test_footage_with_no_references_is_scored_from_the_stored_features(archive, tmp_path, monkeypatch):
    def score(*captions):
        shots = zip((0, 1.5, 3), captions, strict=True)
        lines = [f"shapes.mp4,{start},{start + 1.5},{caption}" for start, caption in shots]
        (tmp_path / "theirs.csv").write_text("\n".join(["file,start,end,caption", *lines]))
        (sheet := tmp_path / "scores.csv").unlink(missing_ok=True)
        flags = ["--dataset", archive.footage, "--grounding", "--per-item", sheet, "--json"]
        overall = json.loads(archive.reelcap("score", tmp_path / "theirs.csv", *flags).log)
        return overall, list(csv.DictReader(sheet.read_text(encoding="utf-8-sig").splitlines()))

    monkeypatch.setattr(DecoderProcess, "decode", None)
    true, true_rows = score(*(f"{name} on a white background" for name in SHAPES))
    assert (true["self-retrieval"], true["distinct"]) == (100, 100) and "|items:3|" in true[
        "grounding_signature"
    ]
    assert true["grounding_interval"][0] <= true["grounding"] <= true["grounding_interval"][1]
    assert list(true_rows[1].items())[:2] == [
        ("id", "shapes@1.5"),
        ("caption", "a blue square on a white background"),
    ]

    _, false_rows = score(*(f"{name} on a sandy beach" for name in SHAPES))
    assert all(
        float(f["grounding"]) < float(t["grounding"]) for f, t in zip(false_rows, true_rows, strict=True)
    )
    vague, _ = score(*["a shape"] * 3)
    assert vague["self-retrieval"] == vague["distinct"] == pytest.approx(100 / 3)


def test_fine_tuning_is_scored_and_decoded_by_grounding(archive, tmp_path):
    rows = [
        f"{name} {split},shapes.mp4,{1.5 * number},{1.5 * number + 1.5},{name},{split}"
        for number, name in enumerate(SHAPES)
        for split in ("train", "val", "test")
    ]
    (table := archive.footage / "mine.csv").write_text("\n".join(["id,file,start,end,caption,split", *rows]))
    settings = "vlm.learning_rate=0.01,vlm.min_steps=100"
    archive.run(RunAll, settings, dataset=table, preset="finetune")
    results = json.loads((archive.work / "results.json").read_text())
    row, constant = results["captioners"]["vlm"], results["baselines"]["constant sentence"]
    assert row["self-retrieval"] == 100 and row["grounding"] > constant["grounding"]
    assert row["grounding_interval"][0] <= row["grounding"] <= row["grounding_interval"][1]
    page = (archive.work / "report.html").read_text()
    assert "Least supported captions" in page and row["grounding_signature"] in page

    flags = ["--dataset", table, "--grounding", "--json"]
    scored = json.loads(
        archive.reelcap("score", archive.work / "vlm.predictions.json", *flags).log.splitlines()[-1]
    )
    assert scored["grounding"] == pytest.approx(row["grounding"]) and scored["CIDEr"] == pytest.approx(
        row["CIDEr"]
    )

    model = archive.work / "models/vlm"
    with load_model(model) as loaded:
        assert loaded.reranker and loaded.caption(archive.footage / "shapes.mp4", 1.5, 3) == "a blue square"
    again = archive.run(Train, f"{settings},vlm.grounding_weight=0", dataset=table, preset="finetune")
    assert again.stages == ["Train vlm-choice", "Train vlm"]
    archive.run(Train, "vlm.model=,vlm.min_steps=1", dataset=table, preset="finetune", init_from=model)
