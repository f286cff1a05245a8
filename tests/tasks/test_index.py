"""From footage to an index, a search, a corrected spreadsheet and a fine-tuned captioner."""

import csv
import json
import shutil
import subprocess
import sys
from itertools import chain
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks.footage import encode, pan
from data.readers import read_corpus
from pipeline.cache.shards import MANIFEST_FILE
from pipeline.corpus import user_files
from pipeline.corpus.left_out import read_left_out
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.sound import read_wave
from pipeline.grounding.text_encoder import TextEncoder
from pipeline.retrieval.published import IndexFolder
from pipeline.retrieval.search import open_index
from pipeline.runtime.errors import PipelineError
from pipeline.settings.index import SEARCH_BACKBONE
from tasks import CaptionFiles
from tests.pipeline.decoding.clips import tone
from tests.tasks.archives import SHAPES, drawing
from tests.tasks.pictures import damage
from tests.tasks.test_kills import kill_when, start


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
    assert metadata[b"embedding_model"] == b"google/siglip2-base-patch16-224"
    assert json.loads(metadata[b"reelcap"])["embedding"]["precision"] == "int8"
    [captioner] = first_index.work.glob("trained/vlm-*/model.json")
    assert json.loads(captioner.read_text())["precision"] == "int8"
    assert read_left_out(IndexFolder(first_index.work).joined[0])["broken"].startswith("empty file")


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
    assert list(hits[0]) == [
        *("query", "rank", "file", "start", "end", "score", "caption"),
        *("id", "root", "matched", "words", "weak", "offline"),
    ]
    assert [(hit["query"], hit["rank"], hit["start"]) for hit in hits[::2]] == [
        (name, 1, 1.5 * number) for number, name in enumerate(SHAPES)
    ]
    assert all(best["score"] > second["score"] for best, second in zip(hits[::2], hits[1::2], strict=True))


def test_an_image_finds_its_shot_and_bad_queries_are_refused(first_index, tmp_path):
    drawing("a blue square").save(tmp_path / "example.png")
    file, start, _, score, *_ = first_index.reelcap("search", tmp_path / "example.png", "--top", 1).log.split(
        "\t"
    )
    assert (file, start) == (str(first_index.footage / "shapes.mp4"), "1.5") and float(score) > 0.8
    assert "absent.jpg: missing file" in first_index.reelcap("search", "absent.jpg").log
    assert "has no words" in first_index.reelcap("search", " ?").log
    assert len(open_index(first_index.work).search("very " * 999 + "\udce9", top=99)) == 4
    with pytest.raises(PipelineError, match="has no index. Run `reelcap index FOLDER"):
        open_index(tmp_path)


@pytest.mark.parametrize("backbone", ["siglip-base", "siglip2-base"])
def test_the_exported_text_tower_is_transformers(first_index, backbone):
    import torch
    from transformers import SiglipTextModel

    encoder = TextEncoder(next(first_index.work.glob(f"weights/{backbone}-text-*")))
    tokens = encoder.tokenizer.encode("A Dog on a beach").ids
    assert tokens == encoder.tokenizer.encode("a dog on a beach").ids and len(tokens) == 64
    expected = SiglipTextModel.from_pretrained(f"google/{backbone}-patch16-224")(torch.tensor([tokens]))
    found = torch.from_numpy(encoder("a dog on a beach"))
    assert torch.cosine_similarity(expected.pooler_output[0], found, dim=0) > 0.995


def test_added_files_cost_only_themselves_and_removed_ones_leave(archive):
    before = archive.rows
    (archive.footage / "more/=sound.mp4").unlink()
    (archive.footage / "shapes.mp4").rename(archive.footage / "renamed.mp4")
    drawing("a red circle").save(archive.footage / "still.png")
    log = archive.run().log
    # It is decoded for its shots, for its embedding, and once for both its caption and that one's grounding.
    assert log.count("decoded 1") == 3 and "read 1" in log and "that were left out: 1" in log
    assert archive.rows[:3] == [row | {"file": "renamed.mp4"} for row in before[1:]]
    assert archive.shots[3:] == [("still.png", 0, 0)]
    assert not archive.run().stages

    assert archive.reelcap("clean", "--yes").succeeded
    assert len(list(archive.work.glob("indexes/*/"))) == 3 and not archive.run().stages
    assert open_index(archive.work).search("a blue square")[0].file == "renamed.mp4"


def test_clean_frees_the_tokens_and_no_caption_is_lost_or_made_again(archive):
    archive.run()
    before = archive.rows
    assert "The captioner's tokens: " in archive.reelcap("status").log
    assert "smolvlm" not in archive.reelcap("clean", "--keep-tokens", "--dry-run").log
    assert archive.reelcap("clean", "--yes").succeeded and not list(archive.work.glob("shards/smolvlm-*"))
    assert "captioner's tokens" not in archive.reelcap("status").log and not archive.run().stages
    drawing("a red circle").save(archive.footage / "still.png")
    assert "decoded 1, captioned 1" in archive.run().log and archive.rows[:4] == before


def test_folders_are_added_moved_and_forgotten(archive, tmp_path, reelcap, monkeypatch):
    for name in ("red", "blue"):
        (tmp_path / name).mkdir()
    drawing("a red circle").save(tmp_path / "red/a.png")
    drawing("a blue square").save(tmp_path / "blue/a.png")
    flags = ["--work-dir", archive.work, "--set", archive.settings]
    log = reelcap("index", "red", "blue", *flags, cwd=tmp_path).stderr
    assert log.rindex("can be searched now") < log.index("Starting CaptionFiles") and "in 3 folders" in log
    archive.run()
    before = archive.rows

    archive.footage.rename(moved := tmp_path / "moved")
    assert archive.reelcap("search", "a green triangle", "--top", 1).log.endswith("picture; offline\n")
    with monkeypatch.context() as patch:
        patch.setattr(user_files, "file_digest", None)
        patch.setattr(DecoderProcess, "start", None)
        archive.run(dataset=moved)
    assert archive.rows == before[4:] + [row | {"root": str(moved)} for row in before[:4]]

    reelcap("index", "--forget", "moved", "--forget", "red", "--work-dir", archive.work, cwd=tmp_path)
    assert (
        archive.reelcap("clean", "--yes").succeeded
        and len(list(archive.work.glob("indexes/pictures-*"))) == 1
    )
    assert [hit.root for hit in open_index(archive.work).search("a shape")] == [str(tmp_path / "blue")]


def test_a_search_says_when_nothing_matches_well(first_index):
    assert "Nothing matches" not in first_index.reelcap("search", "a blue square", "ein roter Kreis").log
    warning, *hits = first_index.reelcap("search", "a man riding a horse").log.splitlines()
    assert warning == "Nothing matches 'a man riding a horse' well. These are the nearest." and len(hits) == 4
    assert "name: footage/shapes.mp4" in first_index.reelcap("search", "shapes.mp4").log
    assert "no date are left out" in first_index.reelcap("search", "a shape", "--after", "2020").log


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


def test_the_help_of_index_lists_its_flags_and_settings_and_none_of_training(reelcap):
    text = reelcap("index", "--help").stdout
    assert all(name in text for name in ("--work-dir", "--model", "index_captions=true", "min_shot="))
    assert "--folds" not in text and "--init-from" not in text


def test_a_killed_index_goes_on_from_its_last_shard(archive):
    encode(archive.footage / "new.mp4", chain.from_iterable(pan(seed, 36) for seed in range(10, 18)))
    shards, settings = (
        f"shards/{SEARCH_BACKBONE}-*/[!.]*/{MANIFEST_FILE}",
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
    assert archive.shots == [("more/=sound.mp4", 0, 2), ("shapes.mp4", 1.01, 3.99), ("shapes.mp4", 4, 4.5)]
    assert "Starting CaptionFiles" not in archive.run(CaptionFiles, dataset=table).log
    [captions] = (
        file for file in archive.work.glob("captions/*/captions.jsonl") if "3.99" in file.read_text()
    )
    assert [json.loads(line)["start"] for line in captions.read_text().splitlines()] == [1.01, 4]


def test_a_users_page_is_kept_and_a_damaged_index_is_made_again(archive):
    (archive.work / "index.html").write_text("edited")
    damage(next(archive.work.glob("indexes/pictures-*/frames.npy")))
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

    archive.run()
    assert "has no corrected captions" in archive.reelcap("train").log
    assert "Captions taken: 3" in archive.reelcap("correct", sheet).log
    assert archive.reelcap("clean", "--yes", "--keep-tokens").succeeded
    settings = f"{archive.settings},vlm.learning_rate=0.01,vlm.min_steps=100,vlm.samples=0"
    assert "checked or edited: 3 of 3" in archive.reelcap("train", archive.work, "--set", settings).log
    log = archive.run(model=archive.work / "models/vlm").log
    assert not any("red picture" in row[header.index("model_caption")] for row in rows)
    assert all("red picture" in row["model_caption"] and row["checked"] for row in archive.rows[1:])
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
