"""A researcher's day: a trial, a full run, a changed setting, seeds, folds and a table for the paper."""

import csv
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from statistics import mean, stdev

import pytest
from PIL import Image

from pipeline.planning import costs
from tasks import CaptionFiles, ExtractFeatures, RunAll, Train
from tasks.commands import COMMANDS, main
from tests.commands import BIN, run_script
from tests.tasks.folders import newest, read, to_do
from tests.tasks.pictures import SETTINGS, Pictures, captured, damage, write_pictures

ROOT = Path(__file__).parents[2]


def reasons(listing):
    """The line under each stage that is to do, without its cost."""
    return {title: text.partition(" [")[0] for title, text in re.findall(r"to do +(.+)\n +(.+)", listing)}


def dry_run(pictures, stage=RunAll, settings="", **flags):
    def plan():
        with pytest.raises(SystemExit):
            pictures.task(stage, settings, dry_run=True, **flags)

    return captured(plan).log


def started(log):
    return dict(re.findall(r"^Starting (.+?): (.+)$", log, re.M))


def add_pictures(pictures, count):
    with (pictures.dataset / "captions.csv").open("a") as table:
        for number in range(count):
            Image.new("L", (8, 8), 60 + number).save(pictures.dataset / f"new{number}.bmp")
            table.write(f"new{number}.bmp,a dim picture,train\n")


def test_the_tutorial(tmp_path):
    write_pictures(tmp_path / "clips")
    (tmp_path / "luigi.cfg").write_text("[reelcap]\n" + SETTINGS.replace(",", "\n"))
    theirs = [{"image_id": f"p{number}", "caption": "a dark picture"} for number in (12, 13, 14)]
    (tmp_path / "theirs.json").write_text(json.dumps(theirs))
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/experiments.md").read_text(), re.S)
    commands = [line.replace("--limit 20", "--limit 9") for block in blocks for line in block.splitlines()]

    def run(fragment):
        line = commands.pop(0)
        assert fragment in line
        program, *arguments = shlex.split(line)
        done = run_script(BIN / program, *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    trial = run("--limit")
    assert "decoded 9" in trial and "TRIAL on 9 items" in trial
    assert f"Settings are read from {tmp_path / 'luigi.cfg'}" in trial
    planned = run("--dry-run")
    assert reasons(planned)["ReadCorpus"] == "6 files added"
    assert re.search(r"Time: about \d+ s\n", planned)
    full = run("RunAll")
    assert "decoded 6" in full and "TRIAL" not in full

    assert re.search(r"marn.width +512 +--set\n", run("reelcap settings"))
    changed = reasons(run("--dry-run"))
    assert changed["Train marn-base"] == "marn.width changed from 8 to 512"
    assert changed["Score"] == "follows Train marn-base (marn.width changed from 8 to 512)"
    assert re.search(r"Starting Train marn-base: marn.seed changed from 1 to [23]\n", run("--seeds"))
    assert "Starting Train marn-base: marn.width changed from 8 to 512" in run("--seeds")

    work = tmp_path / "work"
    scores = [
        read(work / f"runs/wide,seed={n}/results.json")["captioners"]["marn"]["CIDEr"] for n in (1, 2, 3)
    ]
    cell = re.escape(f"{mean(scores):.1f}") + r"}? \$\\pm\$ " + re.escape(f"{stdev(scores):.1f}")
    assert re.search(rf"^marn & .*{cell}", (work / "results.tex").read_text(), re.M)
    assert "pm" not in (work / "runs/wide,seed=3/results.tex").read_text()

    assert re.search(r"marn.width +(8 +512|512 +8)\n", run("reelcap compare"))
    table = (tmp_path / "table.tex").read_text()
    rows = {line.split(" & ")[0]: line for line in table.splitlines() if " & " in line[1:]}
    assert rows.keys() == {"", "base", "wide", "theirs"}
    assert re.search(cell, rows["wide"]) and "pm" not in rows["theirs"] and r"\textbf" in table
    assert rows["base"].endswith(r"&  &  \\") and "difference is in CIDEr from base" in table
    if shutil.which("pdflatex"):
        paper = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        paper += r"\input{table}\input{work/results}\end{document}"
        subprocess.run(["pdflatex", "-halt-on-error", paper], cwd=tmp_path, check=True, capture_output=True)

    assert "3 FOLDS" in run("--folds")
    assert commands == []


def test_a_change_to_the_data_is_counted_and_named_in_later_stages(finished):
    add_pictures(finished, 12)
    table = finished.dataset / "captions.csv"
    table.write_text(
        table.read_text()
        .replace("p00.bmp,a dark", "p00.bmp,a black")
        .replace("p01.bmp,a dim picture,train\n", "")
    )
    expected = "12 files added, 1 file removed, 1 item with other captions"
    for found in (reasons(dry_run(finished)), started(finished.run(RunAll).log)):
        assert found.pop("ReadCorpus") == expected
        assert set(found.values()) == {f"follows ReadCorpus ({expected})"}

    Image.new("L", (8, 8), 99).save(finished.dataset / "p02.bmp")
    assert started(finished.run(RunAll).log)["ReadCorpus"] == "1 file changed"


@pytest.mark.parametrize(
    ("setting", "first", "reason"),
    [
        ("top_k=1", "BuildMemory marn-memory", "marn.top_k changed from 3 to 1"),
        ("label_smoothing=0.1", "Train marn-base", "marn.label_smoothing changed from 0 to 0.1"),
        ("min_count=2", "BuildVocabulary", "min_count changed from 0 to 2"),
        ("decoder=decord", "ExtractFeatures grey-pixels-x1", "decoder changed from pyav to decord"),
    ],
)
def test_a_changed_setting_is_the_reason(finished, setting, first, reason):
    for found in (reasons(dry_run(finished, settings=setting)), started(finished.run(RunAll, setting).log)):
        assert found.pop(first) == reason
        assert set(found.values()) == {f"follows {first} ({reason})"}


def test_reruns_and_lost_outputs_are_reasons(finished):
    assert reasons(dry_run(finished, Train, rerun=True))["Train marn-base"] == "--rerun was given"
    finished.run(Train, rerun=True)
    assert reasons(dry_run(finished))["Score"] == "follows Train marn-base (it was done again with --rerun)"
    finished.run(RunAll)
    (newest(finished.work, "reports/[!.]*") / "report.html").unlink()
    assert reasons(dry_run(finished)) == {"Report": "its output is damaged"}


def test_the_cost_of_a_first_run_is_known_with_no_network(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("REELCAP_RATES", str(tmp_path / "no rates"))
    listing = dry_run(pictures, settings="backbone=resnet50,frames=100", seeds="1,2")
    assert "Downloads: 102 MB\n" in listing
    assert "Disk space: about 114 MB," in listing  # and 15 x 100 x 2048 floats, once for both seeds
    assert "Time: not known" in listing
    assert not pictures.work.exists()


def test_the_size_of_a_store_is_foreseen(pictures):
    task = pictures.task(ExtractFeatures, "frames=20").requires()[0]
    foreseen = task.workload().disk
    pictures.run(ExtractFeatures, "frames=20")
    assert sum(
        pictures.task(ExtractFeatures, "frames=20").requires()[0].record.sizes.values()
    ) == pytest.approx(foreseen, rel=0.02)


def test_a_run_that_cannot_fit_says_so_first(pictures, monkeypatch):
    monkeypatch.setattr(costs, "free_bytes", lambda _: 50_000)
    log = pictures.run(ExtractFeatures).log
    assert log.index("will not fit: it needs about 94 kB") < log.index("Starting")
    assert "will not fit" not in pictures.run(ExtractFeatures).log


def test_folds_score_each_training_item_once_and_never_the_test_split(pictures):
    done = pictures.run(RunAll, folds=3, run_name="cv")
    assert done.log.count("decoded 12") == done.log.count("decoded") == 1
    scored = [
        entry["image_id"]
        for fold in (1, 2, 3)
        for entry in read(pictures.work / f"runs/cv,fold={fold}/marn.predictions.json")
    ]
    assert sorted(scored) == [f"p{number:02}" for number in range(9)]
    rows = list(csv.DictReader((pictures.work / "results.csv").open()))
    assert (rows[0]["name"], rows[0]["runs"], rows[0]["folds"]) == ("marn", "3", "3")
    assert pictures.run(RunAll, folds=3, fold=2, run_name="cv").stages == []
    pictures.clean()
    assert to_do(dry_run(pictures, folds=3, run_name="cv")) == []

    pictures.run(RunAll, "width=6", folds=3, run_name="thin")
    found = json.loads(pictures.reelcap("compare", "--baseline", "cv", "--json").log)
    thin = next(row for row in found["table"] if row["run"] == "thin")
    assert (thin["runs"], thin["against_baseline"]["CIDEr"]["items"]) == (3, 9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["RunAll", "--limit", "2"], "--limit 2 leaves a split empty"),
        (["RunAll", "--limit", "few"], "--limit must be a whole number, not 'few'"),
        (["RunAll", "--folds", "10"], "more than the training split's 9"),
        (["RunAll", "--fold", "2"], "--fold cannot be 2"),
        (["Train", "--folds", "3"], "with --fold 1"),
    ],
)
def test_a_subset_that_cannot_be_is_refused(pictures, luigi, arguments, message):
    done = luigi(*arguments, *pictures.flags(), check=False)
    assert done.returncode and message in done.stderr


def test_settings_say_where_they_came_from(pictures, reelcap, tmp_path):
    (tmp_path / "luigi.cfg").write_text("[reelcap]\nembedding=64\nwidth=1\n[saat]\nboxes=false\n")
    flags = [
        "--captioners",
        "marn,picknet",
        "--set",
        "marn.width=512,picknet.backbone=resnet18",
        "--limit",
        "9",
    ]
    done = reelcap(
        "settings", "--dataset", pictures.dataset, *flags, "--seeds", "4,5", "--json", cwd=tmp_path
    )
    found = {name: (row["value"], row["origin"]) for name, row in json.loads(done.stdout).items()}
    expected = {
        "marn.width": (512, "--set"),
        "picknet.width": (1, "luigi.cfg"),
        "marn.dropout": (0.3, "preset cpu"),
        "marn.top_k": (3, "default"),
        "marn.min_steps": (10, "--limit"),
        "marn.seed": ([4, 5], "--seeds"),
        "picknet.frame_size": (0, "default"),  # the preset's is for its own backbone
    }
    assert expected.items() <= found.items()
    assert "saat.boxes=false in luigi.cfg has no effect" in done.stderr


@pytest.mark.parametrize(
    ("setting", "warning"),
    [
        ("frames=6,frame_rate=2", "frame_rate=2 is capped by frames=6: a video of more than 3 s"),
        ("clips=4", "clips=4 has no effect, since motion_backbone is none"),
        ("saat.boxes=false", "has no effect, since this run does not use saat"),
        ("coverage=1", "has no effect, since it is not a setting of marn"),
        ("top_k=1,marn.top_k=2", "top_k=1 has no effect, since marn.top_k takes its place"),
        ("neighbours=3", "has no effect, since samples is 0"),
        ("slurm.time=5", "has no effect, since the executor is local"),
        ("weights.c3d=random", "has no effect, since this run does not use c3d"),
    ],
)
def test_a_setting_with_no_effect_says_so(pictures, setting, warning):
    assert "Warning" not in dry_run(pictures)
    assert warning in dry_run(pictures, settings=setting)


def test_commands_that_need_no_captions_do_not_talk_about_splits(finished):
    table = finished.dataset / "captions.csv"
    table.write_text(re.sub(r",\w+$", "", table.read_text(), flags=re.M))
    logs = [finished.run(ExtractFeatures).log]
    table.unlink()
    other = Pictures(finished.dataset, finished.work.with_name("other"))
    logs += [other.run(CaptionFiles, model=finished.work / "models/marn").log]
    logs += [captured(lambda: main(["inspect", str(finished.dataset)])).log]
    for log in logs:
        assert "15" in log and not re.search(
            r"\b(splits?|train|val)\b", log.replace(str(finished.work.parent), "")
        )


def test_a_mistyped_file_is_refused_before_torch_is_imported(finished, reelcap):
    arguments = ("caption", "typo.mp4", "--model", finished.work / "models/marn")
    done = reelcap(*arguments, check=False, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 1 and "typo.mp4: missing file" in done.stderr
    assert "| luigi" in re.sub(" +", " ", done.stderr) and not re.search(r"\| +torch$", done.stderr, re.M)


def test_a_hint_can_be_pasted(finished, reelcap, luigi):
    damage(finished.work / "models/marn/weights.safetensors")
    done = reelcap(
        "caption", finished.dataset / "p00.bmp", "--model", finished.work / "models/marn", check=False
    )
    [hint] = re.findall(r"`luigi --module tasks (.+?)`", done.stderr)
    assert set(started(luigi(*shlex.split(hint)).stderr).values()) == {"--rerun was given"}


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_fits_a_screen_and_has_an_example(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert any(line.startswith("example") for line in lines)


@pytest.mark.parametrize("stage", ["RunAll", "ExtractFeatures"])
def test_a_stage_lists_each_flag_once(luigi, stage):
    text = luigi(stage, "--help").stdout
    flags = re.findall(r"^  (--[\w-]+)", text, re.M)
    assert len(flags) == len(set(flags)) and {"--dataset", "--limit", "--workers"} <= set(flags)
    assert not re.search(f"invocation|redo|--{stage}", text)
    assert len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 80
