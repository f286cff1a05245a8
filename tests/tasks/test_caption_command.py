import csv
import io
import json
import shutil
from itertools import cycle, islice

import pytest
from PIL import Image

from pipeline.captioning.files import SMALL_BATCH
from pipeline.storage.checksums import read_checksums, write_checksums
from pipeline.storage.files import file_digest, link_or_copy
from tasks.commands import main


@pytest.fixture
def caption(tiny_run, tmp_path, monkeypatch, capsys):
    """`reelcap caption` in this process, in a folder with a.mp4, b.mp4 and c.png."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(tiny_run.dataset / "clips/clip0008.mp4", "a.mp4")
    shutil.copy(tiny_run.dataset / "clips/clip0018.mp4", "b.mp4")
    Image.new("RGB", (50, 40), "red").save("c.png")

    def run(*arguments, model="sat-soft"):
        status = main(["caption", "--model", str(tiny_run.work / "models" / model), *arguments])
        return status, *capsys.readouterr()

    return run


def predicted(tiny_run, captioner):
    entries = json.loads((tiny_run.work / f"{captioner}.predictions.json").read_text())
    return {entry["image_id"]: entry["caption"] for entry in entries}


def test_text_has_a_line_for_each_file(caption, tiny_run):
    expected = predicted(tiny_run, "sat-soft")
    assert caption("b.mp4", "a.mp4") == (
        0,
        f"b.mp4\t{expected['clip0018']}\na.mp4\t{expected['clip0008']}\n",
        "",
    )


def test_many_files_are_captioned_in_order_with_an_export_in_the_users_cache(
    caption, tiny_run, tmp_path, monkeypatch, onnx_samples
):
    monkeypatch.setenv("REELCAP_ENGINES", str(tmp_path / "cache"))
    clips, expected = predicted(tiny_run, "sat-soft"), {}
    assert len(set(clips.values())) > 1  # or a wrong order would not show
    for number, clip in enumerate(islice(cycle(clips), 2 * SMALL_BATCH + 1)):
        shutil.copy(tiny_run.dataset / f"clips/{clip}.mp4", f"{number}.mp4")
        expected[f"{number}.mp4"] = clips[clip]

    status, out, errors = caption("--device", "cpu", *expected)
    assert (status, errors) == (0, "")
    assert [tuple(line.split("\t")) for line in out.splitlines()] == list(expected.items())
    assert len(onnx_samples) == len(expected)
    assert [path.parents[1].name for path in tmp_path.rglob("*.onnx")] == ["cache"]


def test_a_files_name_stays_one_cell_of_text(caption):
    names = ["=1+1.mp4", 'a\tb\n"c".mp4']
    for name in names:
        shutil.copy("a.mp4", name)
    rows = list(csv.reader(io.StringIO(caption(*names)[1]), "excel-tab"))
    assert [name for name, _ in rows] == ["./=1+1.mp4", names[1]]


def test_bad_files_are_reported_and_the_others_are_done(caption, tmp_path):
    (tmp_path / "ab.mp4").write_text("no video")
    (tmp_path / "notes.txt").write_text("no media, so passed over")
    status, out, errors = caption("--json", "absent.mp4", ".")
    entries = [json.loads(line) for line in out.splitlines()]
    assert status == 1
    assert [entry["file"] for entry in entries] == ["a.mp4", "b.mp4", "c.png"]
    assert all(list(entry) == ["file", "caption"] for entry in entries)
    assert "absent.mp4: missing file" in errors and "ab.mp4: " in errors and "2 of 5 files" in errors


def test_every_writes_web_vtt_or_json(caption):
    status, out, _ = caption("--every", "1", "a.mp4")
    header, first, second, end = out.split("\n\n")
    assert (status, header, end) == (0, "WEBVTT", "")
    assert second.startswith("00:00:01.000 --> 00:00:02.000\n")

    status, out, errors = caption("--every", "1", "--json", "c.png", "a.mp4")
    cue = {"file": "a.mp4", "start": 0, "end": 1, "caption": first.split("\n")[1]}
    assert json.loads(out.splitlines()[0]) == cue
    assert status == 1 and "c.png: it is a still image" in errors


def test_stream_prints_each_pick(caption, tiny_run):
    status, out, _ = caption("--stream", "--json", "a.mp4", model="picknet")
    entries = [json.loads(line) for line in out.splitlines()]
    assert status == 0 and list(entries[0]) == ["file", "time", "caption"]
    assert entries[-1]["caption"] == predicted(tiny_run, "picknet")["clip0008"]


def test_explain_writes_a_picture_and_prints_the_caption(caption, tiny_run):
    expected = predicted(tiny_run, "sat-soft")["clip0008"]
    assert caption("--explain", "why.png", "a.mp4") == (0, f"a.mp4\t{expected}\n", "")
    with Image.open("why.png") as picture:
        assert picture.width == 900


def test_random_weights_are_reported(caption, tiny_run, tmp_path):
    model = shutil.copytree(tiny_run.work / "models/sat-soft", tmp_path / "m", copy_function=link_or_copy)
    [card] = model.glob("backbones/*/backbone.json")
    saved = json.loads(card.read_text())
    card.unlink()  # a link to the shared run's
    card.write_text(json.dumps({**saved, "weights": "random"}))
    write_checksums(model, read_checksums(model) | {str(card.relative_to(model)): file_digest(card)})
    status, out, errors = caption("--every", "2", "a.mp4", model=model)
    assert status == 0
    assert f"Warning: This model has random weights in {saved['name']}" in errors
    assert "NOTE This model has random weights" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--every 1 .", "WebVTT holds one video, and there are 3"),
        ("--explain why.png .", "--explain draws one file"),
        ("--explain c.png c.png", "would overwrite c.png"),
        ("--explain a.mp4 b.mp4", "cannot write a.mp4"),
        ("--explain absent/why.png a.mp4", "a folder that exists"),
        ("--rate 2 a.mp4", "--rate is the rate of --stream"),
        ("--stream --category fade a.mp4", "--stream reads no category"),
        ("--stream a.mp4 b.mp4", "sat-soft picks no frames"),
        ("--category fdae a.mp4 b.mp4", "Did you mean 'fade'?"),
        ("--device abacus a.mp4", "The device 'abacus' cannot be used"),
        ("bare", "bare holds no videos or images"),
    ],
)
def test_a_mistake_gets_one_message_and_no_caption(caption, tmp_path, arguments, message):
    (tmp_path / "bare").mkdir()
    status, out, errors = caption(*arguments.split())
    assert (status, out) == (1, "")
    assert message in errors and errors.count("Error:") == 1


@pytest.mark.parametrize("seconds", ["0", "nan", "inf", "soon"])
def test_every_needs_a_length_of_time(seconds, capsys):
    with pytest.raises(SystemExit):
        main(["caption", "--model", "m", "--every", seconds, "a.mp4"])
    assert f"'{seconds}' is not a number" in capsys.readouterr().err
