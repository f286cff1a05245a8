"""The real command, from files to scores, and what it does the second time."""

import json
import os
import subprocess
import sys

import pytest
import zarr

from data.demo import draw_scene, encode
from tasks import ExtractFeatures
from tests.conftest import BIN, PAPERS
from tests.tasks.folders import build, copy_of, newest, read, stages_in, to_do

MARN = ["Train marn-base", "BuildMemory marn-memory", "Train marn-memory-decoder", "Train marn-mix"]
END = ["Train marn", "Predict marn", "Score", "Report"]


@pytest.fixture
def run(tiny_run, tmp_path):
    return copy_of(tiny_run, tmp_path)


def test_the_run_publishes_scores_models_and_predictions(tiny_run):
    results = read(tiny_run.work / "results.json")
    assert list(results["captioners"]) == PAPERS
    assert {"marn/base", "picknet/all-frames", "picknet/random"} <= set(results["variants"])
    for name, scores in results["captioners"].items():
        assert {"BLEU-1", "BLEU-4", "ROUGE-L", "CIDEr", "action accuracy"} <= set(scores)
        assert "METEOR" not in scores
        assert "python" in scores["signature"]
        assert (scores["items"], scores["left_out"]) == (6, 0)
        assert read(tiny_run.work / "models" / name / "model.json")["captioner"] == name
        predictions = read(tiny_run.work / f"{name}.predictions.json")
        assert len({entry["image_id"] for entry in predictions if entry["caption"]}) == 6
    assert set(read(tiny_run.work / "saat.predictions.json")[0]["triple"]) == {"subject", "verb", "object"}
    name = read(tiny_run.work / "run.json")["name"]
    assert read(tiny_run.work / "runs" / name / "results.json") == results


def test_each_video_is_decoded_once_for_all_the_backbones(tiny_run):
    records = [read(path) for path in tiny_run.work.glob("features/*/record.json")]
    assert len(records) == 8
    assert sum(record["details"]["decoded"] for record in records) == 30


def test_the_memory_is_a_zarr_store(tiny_run):
    memory = zarr.open_group(
        newest(tiny_run.work, "training/marn-memory-????????????") / "memory.zarr", mode="r"
    )
    pushes = memory["words"][:].tolist().index("pushes")
    assert memory["category"][pushes].tolist() == [name == "push" for name in memory.attrs["categories"]]
    assert memory["context"].shape == memory["embedding"].shape


def test_asking_again_does_no_work_and_imports_nothing_heavy(run):
    script = (
        "import socket, subprocess, sys\n"
        "from luigi.cmdline import luigi_run\n"
        "socket.socket.connect = subprocess.Popen.__init__ = None\n"
        "try:\n    luigi_run(sys.argv[1:])\n"
        "finally:\n    assert not {'torch', 'av', 'zarr', 'timm'} & set(sys.modules)\n"
    )
    line = [sys.executable, "-c", script, "--module", "tasks", "RunAll", *run.flags]
    done = subprocess.run(line, capture_output=True, text=True, cwd=run.work)
    assert (done.returncode, stages_in(done.stderr)) == (0, []), done.stderr
    assert "marn: base" in done.stdout


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("device=cpu,decoders=3,cache_gb=0,max_failures=0.5,shard_size=3", []),
        ("marn.beam_size=2", END),
        ("marn.mix=0.3", MARN[3:] + END),
        ("marn.memory_category=false", MARN[2:] + END),
        ("marn.top_k=1", MARN[1:] + END),
        ("marn.learning_rate=0.002", MARN + END),
        ("marn.frames=3", ["ExtractFeatures resnet18-pooled-x3", *MARN, *END]),
    ],
)
def test_a_setting_redoes_exactly_what_depends_on_it(tiny_run, luigi, assignment, expected):
    assert to_do(luigi("RunAll", *tiny_run.flags, "--set", assignment, "--dry-run").stdout) == expected


def test_a_rerun_is_followed_by_all_that_depends_on_it(run, luigi):
    assert stages_in(luigi("BuildMemory", *run.flags, "--rerun").stderr) == MARN[1:2]
    assert stages_in(luigi("RunAll", *run.flags, "--workers", "2").stderr) == MARN[2:] + END
    assert (
        to_do(luigi("Train", "--captioner", "marn", *run.flags, "--rerun", "--dry-run").stdout)
        == MARN + END[:1]
    )


def test_extraction_anew_decodes_again(run, luigi):
    log = luigi("ExtractFeatures", "--backbone", "resnet18", *run.flags, "--rerun").stderr
    assert stages_in(log) == ["ExtractFeatures resnet18-pooled-x4"]
    assert "decoded 30" in log
    left = to_do(luigi("RunAll", *run.flags, "--dry-run").stdout)
    assert {title.split()[1].partition("-")[0] for title in left[:-2]} == {"marn", "saat"}


def test_an_edited_test_caption_trains_nothing_and_touched_files_extract_nothing(run, luigi):
    table = run.dataset / "captions.csv"
    lines = table.read_text().splitlines()
    row = next(number for number, line in enumerate(lines) if ",test," in line)
    lines[row] = lines[row].replace(",a ", ",one ")
    table.write_text("\n".join(lines))
    os.utime(run.dataset / "clips" / "clip0000.mp4")
    done = luigi("Score", *run.flags, env={"PATH": str(BIN), "JAVA_HOME": ""})
    assert stages_in(done.stderr) == ["ReadCorpus", "ExtractSVO", "Score"]


def test_added_videos_cost_only_themselves_and_bad_ones_are_left_out(run, luigi):
    for number in (40, 41):
        encode(draw_scene(number), run.dataset / "clips" / f"{number}.mp4")
    (run.dataset / "clips" / "broken.mp4").write_bytes(b"")
    with (run.dataset / "captions.csv").open("a") as table:
        table.writelines(
            f"{name},clips/{name}.mp4,a shape moves,test,move\n" for name in (40, 41, "broken", "absent")
        )

    flags = [*run.flags, "--captioners", "sat-soft"]
    refused = luigi("Score", *flags, "--set", "max_failures=0", check=False)
    assert refused.returncode == 1
    assert "1 of 34 items have no media file" in refused.stderr
    assert "broken (clips/broken.mp4)" in refused.stderr
    record = newest(run.work, "features/resnet18-grid-x1-????????????") / "record.json"
    manifests = [
        read(path) for path in run.work.glob(f"shards/{read(record)['details']['pool']}/*/receipt.json")
    ]
    assert sorted(len(manifest["keys"]) for manifest in manifests) == [2, 6, 8, 8, 8]

    done = luigi("Score", *flags)
    assert "decoded" not in done.stderr.replace("cannot be decoded", "")
    assert "8 items are scored, and 2 are left out" in done.stdout
    left_out = (newest(run.work, "features/resnet18-grid-x1-????????????") / "left-out.tsv").read_text()
    assert "absent\tthe media file is absent" in left_out
    assert "empty" in left_out


def test_a_damaged_output_is_made_again_and_nothing_after_it(run, luigi):
    [chunk, *_] = run.work.glob("features/resnet18-pooled-x4-*/features.zarr/features/c.0*")
    before = chunk.read_bytes()
    chunk.write_bytes(before[:100])
    (run.work / "results.json").unlink()
    assert stages_in(luigi("RunAll", *run.flags).stderr) == ["ExtractFeatures resnet18-pooled-x4"]
    assert chunk.read_bytes() == before
    assert (run.work / "results.json").exists()


def test_without_java_the_run_says_so_at_the_start(tiny_run, luigi):
    flags = [*tiny_run.flags, "--set", "java=true", "--dry-run"]
    done = luigi("RunAll", *flags, env={"PATH": str(BIN), "JAVA_HOME": ""})
    assert done.stderr.startswith("Warning: Java was not found")
    assert to_do(done.stdout) == []


def test_a_newer_format_is_refused(run, luigi):
    [record] = run.work.glob("vocabulary/*/record.json")
    record.write_text(json.dumps({**read(record), "format_version": 99}))
    done = luigi("RunAll", *run.flags, check=False)
    assert done.returncode == 1
    assert "format version 99" in done.stderr
    assert record.exists()


def test_decoded_frames_are_kept_within_the_budget_and_freed_by_extraction(run, luigi):
    flags = [*run.flags, "--captioners", "sat-soft", "--set", "sat-soft.frame_size=48,scratch_gb=0.0001"]
    luigi("DecodeVideos", *flags)
    kept = list(run.work.glob("frames/*/*.npz"))
    assert 0 < len(kept) < 30
    assert sum(path.stat().st_size for path in kept) <= 100_000
    build(ExtractFeatures, run, "sat-soft.frame_size=48", captioners="sat-soft")
    assert not list(run.work.glob("frames/*/*.npz"))
