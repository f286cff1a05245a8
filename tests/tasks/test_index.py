"""From footage to an index, a search, a corrected spreadsheet and a fine-tuned captioner."""

import csv
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import av
import luigi
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw

from benchmarks.footage import encode, pan
from data.readers import read_corpus
from models.captioners.spec import EMBEDDING_BACKBONE
from pipeline.cache.shards import MANIFEST_FILE
from pipeline.captioning import load_model
from pipeline.corpus.left_out import read_left_out
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.sound import read_wave
from pipeline.features.store import open_store
from pipeline.retrieval import detection
from pipeline.retrieval.published import find_index
from pipeline.retrieval.search import open_index
from pipeline.runtime.errors import PipelineError
from tasks import CaptionFiles, DetectShots, ExtractFeatures, IndexVideos, RunAll, Train
from tasks.commands import main
from tests.chat_server import answer, chat_server
from tests.pipeline.decoding.clips import tone, write_with_sound
from tests.tasks.pictures import captured, damage
from tests.tasks.test_kills import kill_when, start

SHAPES = {
    "a red circle": lambda pen: pen.circle((50, 45), 35, fill="red"),
    "a blue square": lambda pen: pen.rectangle((90, 15, 150, 75), fill="blue"),
    "a green triangle": lambda pen: pen.polygon([(60, 8), (20, 82), (100, 82)], fill="green"),
}


def drawing(name):
    picture = Image.new("RGB", (160, 90), "white")
    SHAPES[name](ImageDraw.Draw(picture))
    return picture


@dataclass(frozen=True)
class Archive:
    footage: Path
    work: Path
    settings: str

    def attempt(self, stage=IndexVideos, settings="", **flags):
        flags = {
            "dataset": self.footage,
            "work_dir": self.work,
            "set": f"{self.settings},{settings}",
            **flags,
        }
        return captured(lambda: luigi.build([stage(**flags)], local_scheduler=True, log_level="WARNING"))

    def run(self, *arguments, **flags):
        done = self.attempt(*arguments, **flags)
        assert done.succeeded, done.log
        return done

    def reelcap(self, *arguments):
        return captured(lambda: main([*map(str, arguments), "--work-dir", str(self.work)]) == 0)

    @property
    def rows(self):
        return pq.read_table(self.work / "index.parquet").to_pylist()

    @property
    def shots(self):
        return [(row["file"], row["start"], row["end"]) for row in self.rows]


@pytest.fixture
def bare(tmp_path):
    """Footage of two files and three shots, with an empty work folder."""
    (tmp_path / "footage").mkdir()
    encode(tmp_path / "footage/a.mp4", chain(pan(0, 45), pan(1, 10), pan(2, 35)))
    encode(tmp_path / "footage/b.mp4", pan(3, 30))
    return Archive(tmp_path / "footage", tmp_path / "work", "engine=torch")


@pytest.fixture(scope="session")
def first_index(reelcap, tiny_vlm, made_once):
    """With the real SigLIP, since a search means nothing without it."""
    settings = f"java=false,vlm.model={tiny_vlm},vlm.max_tokens=6"

    def make(folder):
        (footage := folder / "footage").joinpath("more").mkdir(parents=True)
        encode(footage / "shapes.mp4", (np.asarray(drawing(name)) for name in SHAPES for _ in range(45)))
        write_with_sound(footage / "more/=sound.mp4", tone(440, 2))
        (footage / "broken.mp4").write_bytes(b"")
        done = reelcap("index", footage, "--work-dir", folder / "work", "--set", settings, check=False)
        if "hub cannot be reached" in done.stderr:
            pytest.skip("the Hugging Face hub cannot be reached")
        assert done.returncode == 0, done.stderr

    folder = made_once("index", make)
    return Archive(folder / "footage", folder / "work", settings)


@pytest.fixture
def archive(first_index, tmp_path):
    """A copy whose work folder still indexes the first one's footage."""

    def copy(source, target):
        return (
            Path(target).hardlink_to(source)
            if Path(source).stat().st_size > 1e7
            else shutil.copy2(source, target)
        )

    shutil.copytree(first_index.work.parent, tmp_path, copy_function=copy, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "work/journals")
    return Archive(tmp_path / "footage", tmp_path / "work", first_index.settings)


def test_the_table_has_a_row_a_shot_and_a_bad_file_is_listed(first_index):
    assert first_index.shots == [
        ("more/=sound.mp4", 0, 2),
        *(("shapes.mp4", n, n + 1.5) for n in (0, 1.5, 3)),
    ]
    row = first_index.rows[1]
    assert (row["width"], row["height"], row["fps"]) == (160, 90, 30) and row["motion"] < 0.005
    assert row["caption"] == row["model_caption"] is not None
    assert np.linalg.norm([shot["embedding"] for shot in first_index.rows], axis=1) == pytest.approx(
        1, abs=1e-5
    )
    metadata = pq.read_schema(first_index.work / "index.parquet").metadata
    assert metadata[b"embedding_model"] == b"google/siglip-base-patch16-224"
    assert json.loads(metadata[b"reelcap"])["embedding"]["precision"] == "int8"
    [captioner] = first_index.work.glob("trained/vlm-*/model.json")
    assert json.loads(captioner.read_text())["precision"] == "int8"
    assert read_left_out(find_index(first_index.work)[0])["broken"].startswith("empty file")


def test_an_index_among_the_footage_is_not_taken_for_its_annotations(first_index):
    assert read_corpus(first_index.work.parent).format == "media"


def test_words_find_their_shots_without_torch(first_index):
    script = "import sys, tasks.commands as c; c.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    line = [
        sys.executable,
        "-c",
        script,
        "search",
        *SHAPES,
        "--work-dir",
        first_index.work,
        "--top",
        "2",
        "--json",
    ]
    hits = list(map(json.loads, subprocess.run(line, capture_output=True, check=True).stdout.splitlines()))
    assert list(hits[0]) == ["query", "rank", "file", "start", "end", "score", "caption"]
    assert [(hit["query"], hit["rank"], hit["start"]) for hit in hits[::2]] == [
        (name, 1, 1.5 * number) for number, name in enumerate(SHAPES)
    ]
    assert all(best["score"] > second["score"] for best, second in zip(hits[::2], hits[1::2], strict=True))


def test_an_image_finds_its_shot_and_bad_queries_are_refused(first_index, tmp_path):
    drawing("a blue square").save(tmp_path / "example.png")
    file, start, _, score, _ = first_index.reelcap("search", tmp_path / "example.png", "--top", 1).log.split(
        "\t"
    )
    assert (file, start) == (str(first_index.footage / "shapes.mp4"), "1.5") and float(score) > 0.8
    assert "absent.jpg: missing file" in first_index.reelcap("search", "absent.jpg").log
    assert "has no words" in first_index.reelcap("search", " ?").log
    assert len(open_index(first_index.work).search("very " * 999 + "\udce9", top=99)) == 4
    with pytest.raises(PipelineError, match="has no index. Run `reelcap index FOLDER"):
        open_index(tmp_path)


def test_the_exported_text_tower_is_transformers(first_index):
    import torch
    from transformers import SiglipTextModel

    encoder = open_index(first_index.work).text_encoder
    tokens = encoder.tokenizer.encode("A dog, on a beach!").ids
    assert (
        tokens == encoder.tokenizer.encode("a dog on a beach").ids and len(tokens) == 64 and tokens[-1] == 1
    )
    expected = SiglipTextModel.from_pretrained("google/siglip-base-patch16-224")(torch.tensor([tokens]))
    found = torch.from_numpy(encoder("a dog on a beach"))
    assert torch.cosine_similarity(expected.pooler_output[0], found, dim=0) > 0.995


def test_added_files_cost_only_themselves_and_removed_ones_leave(archive):
    before = archive.rows
    (archive.footage / "more/=sound.mp4").unlink()
    (archive.footage / "shapes.mp4").rename(archive.footage / "renamed.mp4")
    drawing("a red circle").save(archive.footage / "still.png")
    log = archive.run().log
    assert log.count("decoded 1") == 3 and "that were left out: 1" in log
    assert archive.rows[:3] == [row | {"file": "renamed.mp4"} for row in before[1:]]
    assert archive.shots[3:] == [("still.png", 0, 0)]
    assert not archive.run().stages

    assert archive.reelcap("clean", "--yes").succeeded
    assert len(list(archive.work.glob("indexes/*/"))) == 1 and not archive.run().stages
    assert open_index(archive.work).search("a blue square")[0].file == "renamed.mp4"


def test_another_prompt_captions_again_and_decodes_no_frame(archive, monkeypatch):
    before, decoded = archive.rows, []
    for method in ("decode", "scan"):
        monkeypatch.setattr(DecoderProcess, method, lambda self, source, *_: decoded.append(source))
    log = archive.run(settings="vlm.prompt=What colour is it?").log
    assert decoded == [] and "decoded 0, captioned 4" in log
    assert "vlm.prompt changed from nothing to What colour is it?" in log and "the model changed" not in log
    assert [row["caption"] for row in archive.rows] != [row["caption"] for row in before]


def test_a_trial_needs_no_splits_reuses_the_captions_and_leaves_the_full_index(archive):
    archive.run()
    before = archive.rows
    log = archive.run(settings="vlm.learning_rate=0.5", limit=2).log
    assert "decoded 0, captioned 0" in log and "does not replace the full index" in log
    assert archive.rows == before


def test_a_captioner_of_clips_captions_the_shots(archive, reelcap):
    shutil.copy(Path(__file__).parent / "plugins/by_name.py", archive.work)
    flags = ["--work-dir", ".", "--captioner", "by_name:ByName", "--set", archive.settings]
    reelcap("index", archive.footage, *flags, cwd=archive.work)
    assert [row["caption"] for row in archive.rows] == ["=sound", "shapes", "shapes", "shapes"]


def test_a_server_captions_the_shots_and_a_false_caption_is_exported_first(archive, tmp_path):
    said = iter(["a grey picture", "a red circle", "a man riding a horse", "a green triangle"])
    with chat_server() as server:
        server.respond = lambda _: answer(next(said))
        archive.run(settings="server.concurrency=1", server=server.url)
    assert archive.reelcap("export", "--index", "--to", sheet := tmp_path / "review.csv").succeeded
    captions = [row["caption"] for row in csv.DictReader(sheet.read_text(encoding="utf-8-sig").splitlines())]
    assert captions[0] == "a man riding a horse" and set(captions[2:]) == {"a red circle", "a green triangle"}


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


def test_the_help_of_index_lists_its_flags_and_settings_and_none_of_training(reelcap):
    text = reelcap("index", "--help").stdout
    assert all(name in text for name in ("--work-dir", "--model", "index_captions=true", "min_shot="))
    assert "--folds" not in text and "--init-from" not in text


def test_a_killed_index_goes_on_from_its_last_shard(archive):
    encode(archive.footage / "new.mp4", chain.from_iterable(pan(seed, 36) for seed in range(10, 18)))
    shards, settings = (
        f"shards/{EMBEDDING_BACKBONE}-*/[!.]*/{MANIFEST_FILE}",
        "index_captions=false,shard_size=1",
    )
    before, flags = (
        len(list(archive.work.glob(shards))),
        ["--dataset", archive.footage, "--work-dir", archive.work],
    )
    process = start(
        "IndexVideos", *flags, "--set", f"{archive.settings},{settings},extraction_batch=1", cwd=archive.work
    )
    kill_when(process, lambda: len(list(archive.work.glob(shards))) > before)
    saved = len(list(archive.work.glob(shards))) - before
    assert 0 < saved < 8 and len(archive.rows) == 4  # the last index is still whole
    done = archive.run(settings=settings)
    assert "DetectShots" not in done.stages and f"decoded {8 - saved} " in done.log
    assert [file for file, _, _ in archive.shots].count("new.mp4") == 8


def test_without_shots_and_captions_a_file_is_a_row(archive):
    archive.run(settings="shots=false,index_captions=false")
    assert archive.shots == [("more/=sound.mp4", 0, 2), ("shapes.mp4", 0, 4.5)]
    assert [row["caption"] for row in archive.rows] == [None, None]


def test_a_table_of_times_is_taken_as_the_shots(archive):
    (table := archive.footage / "mine.csv").write_text(
        "file,start,end\nshapes.mp4,1.01,3.99\nshapes.mp4,4,99\n"
    )
    archive.run(dataset=table)
    assert archive.shots == [("shapes.mp4", 1.01, 3.99), ("shapes.mp4", 4, 4.5)]
    assert "Starting CaptionFiles" not in archive.run(CaptionFiles, dataset=table).log
    [captions] = (
        file for file in archive.work.glob("captions/*/captions.jsonl") if "3.99" in file.read_text()
    )
    assert [json.loads(line)["start"] for line in captions.read_text().splitlines()] == [1.01, 4]


def test_a_users_page_is_kept_and_a_damaged_index_is_made_again(archive):
    (archive.work / "index.html").write_text("edited")
    damage(find_index(archive.work)[0] / "shots.npy")
    assert "damaged. Run `reelcap index" in archive.reelcap("search", "a circle").log
    assert "is kept as" in archive.run(settings="index_captions=false").log
    assert (archive.work / "index.kept-1.html").read_text() == "edited"
    assert archive.reelcap("search", "a circle").succeeded

    (archive.footage / "index.html").write_text("mine")
    with pytest.raises(PipelineError, match="reelcap did not write: .*index.html"):
        archive.attempt(work_dir=archive.footage)


def test_the_loop_from_a_corrected_spreadsheet_to_a_new_index(archive, tmp_path):
    assert archive.reelcap("export", "--index", "--to", sheet := tmp_path / "elsewhere/checked.csv").succeeded
    header, *rows = csv.reader(sheet.read_text(encoding="utf-8-sig").splitlines(keepends=True))
    grounding = [float(row[header.index("grounding")]) for row in rows]
    assert grounding == sorted(row["grounding"] for row in archive.rows) and len(set(grounding)) == 4
    for row in rows:
        if row[header.index("file")].endswith("shapes.mp4"):
            row[header.index("caption")] = "a red picture"
    with sheet.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    assert "may hold your corrections" in archive.reelcap("export", "--index", "--to", sheet).log

    log = archive.run(
        RunAll, "vlm.learning_rate=0.01,vlm.min_steps=100,vlm.samples=0", dataset=sheet, preset="finetune"
    ).log
    assert "checked or edited: 3 of 4" in log
    log = archive.run(model=archive.work / "models/vlm").log
    assert not any("red picture" in row[header.index("model_caption")] for row in rows)
    assert all("red picture" in row["caption"] for row in archive.rows[1:])
    assert "Starting ExtractFeatures" not in log


def test_shots_are_exported_as_clips_with_sound_and_sidecars(first_index, tmp_path):
    assert first_index.reelcap("export", "--index", "--to", clips := tmp_path / "clips").succeeded
    with av.open(clips / "shapes.mp4_1.5-3.mp4") as container:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
        assert container.duration / av.time_base == pytest.approx(1.5, abs=0.01)
    assert (
        len(frames) == 45
        and np.abs(frames - np.asarray(drawing("a blue square"), float)).mean((1, 2, 3)).max() < 5
    )
    assert np.corrcoef(read_wave(clips / "more/=sound.mp4_0-2.mp4", 0, 2), tone(440, 2))[0, 1] > 0.9
    expected = [tuple(filter(None, [" ".join(row["caption"].split())])) for row in first_index.rows]
    assert [item.captions for item in read_corpus(clips).items] == expected

    (clips / "shapes.mp4_0-1.5.txt").write_text("mine")
    assert first_index.reelcap("export", "--index", "--to", clips).succeeded
    assert (clips / "shapes.mp4_0-1.5.txt").read_text() == "mine"


def test_reelcap_shots_prints_every_shot_and_goes_on_after_a_bad_file(bare, reelcap):
    done = reelcap("shots", "absent.mp4", "a.mp4", "--json", cwd=bare.footage, check=False)
    assert done.returncode == 1 and "absent.mp4: missing file" in done.stderr
    times = [(0, 1.5), (1.5, 1.834), (1.834, 3)]
    assert list(map(json.loads, done.stdout.splitlines())) == [
        {"file": "a.mp4", "start": a, "end": b} for a, b in times
    ]


def test_caption_with_shots_gives_a_cue_for_each(bare, reelcap, tiny_run):
    done = reelcap("caption", bare.footage / "a.mp4", "--shots", "--model", tiny_run.work / "models/sat-soft")
    assert done.stdout.startswith("WEBVTT") and done.stdout.count("-->") == 3
    assert "00:00:01.500 --> 00:00:01.834" in done.stdout


def shots_in(work):
    table = max(work.glob("shots/*/shots.csv"), key=lambda path: path.stat().st_mtime_ns)
    return table, [(Path(item.media).name, item.start, item.end) for item in read_corpus(table).items]


@pytest.mark.parametrize("executor", ["local", "dask"])
def test_other_stages_run_on_shots(bare, executor):
    bare.run(DetectShots, "shard_size=1", executor=executor)
    table, shots = shots_in(bare.work)
    assert shots == [("a.mp4", 0, 1.5), ("a.mp4", 1.5, 3), ("b.mp4", 0, 1)]  # the short one is merged
    assert "DetectShots" not in bare.run(ExtractFeatures, "shots=true", backbone="grey").log
    assert open_store(next(bare.work.glob("features/*/"))).ids == ["a@0-1.5", "a@1.5-3", "b"]
    assert "3 items" in bare.run(ExtractFeatures, dataset=table, backbone="grey").log


def test_a_stopped_detection_goes_on_from_its_last_shard_and_mends_a_damaged_one(bare, monkeypatch):
    scanned, find_shots = [], detection.find_shots

    def watched(decoder, source, cutting):
        scanned.append(Path(source.path).name)
        if len(scanned) == 2:
            raise PipelineError("stopped")
        return find_shots(decoder, source, cutting)

    monkeypatch.setattr(detection, "find_shots", watched)
    assert not bare.attempt(DetectShots, "shard_size=1").succeeded
    bare.run(DetectShots, "shard_size=1")
    assert scanned == ["a.mp4", "b.mp4", "b.mp4"]
    damage(next(bare.work.glob("shards/shots-*/*/thumbnails.bin")))
    shutil.copy(bare.footage / "b.mp4", bare.footage / "twin.mp4")
    assert "4 shots in 3 files; decoded 1" in bare.run(DetectShots).log
