"""Shots leave the index: from a search or a sheet, without their copies."""

import json
from itertools import chain

import av
import numpy as np
import opentimelineio as otio
from PIL import Image

from benchmarks.footage import encode, pan
from pipeline.retrieval.search import open_index
from tests.pipeline.retrieval.made_up import edit, read_rows

PICTURES_ONLY = "index_captions=false,index_speech=false,index_text=false"


def test_hits_become_a_timeline_a_sheet_or_clips(first_index, tmp_path):
    def search(query, target, *flags):
        done = first_index.reelcap("search", *query, "--top", 1, "--to", tmp_path / target, *flags)
        assert done.succeeded, done.log

    search(["a green triangle", "a red circle"], "picks.otio", "--handles", 0.5)
    ranges = [
        clip.source_range for clip in otio.adapters.read_from_file(str(tmp_path / "picks.otio")).find_clips()
    ]
    assert [(part.start_time.value, part.duration.value) for part in ranges] == [(75, 60), (0, 60)]
    search(["a green triangle", "a red circle"], "picks.csv")
    assert [row["start"] for row in read_rows(tmp_path / "picks.csv")] == ["3.0", "0.0"]
    for query in ("a green triangle", "a red circle"):
        search([query], "clips")
    assert len(list(tmp_path.glob("clips/*.mp4"))) == 2
    assert "need --to" in first_index.reelcap("search", "a circle", "--handles", 1).log


def test_a_sheet_with_rows_deleted_selects_a_trainers_shots(first_index, tmp_path):
    first_index.reelcap("search", "a blue square", "--top", 1, "--to", sheet := tmp_path / "a.csv")
    flags = ["--fps", 16, "--frames", 17, "--size", "96x64", "--prefix", "ohwx", "--to", tmp_path / "set"]
    assert first_index.reelcap(
        "export", "--index", "--only", edit(sheet, 0, caption="mine"), *flags
    ).succeeded
    assert json.loads((tmp_path / "set/metadata.jsonl").read_text())["caption"] == "ohwx mine"
    done = first_index.reelcap("export", "--index", *flags)
    assert done.succeeded and done.log.endswith(f"3 shots are in {tmp_path / 'set'}; 1 is too small\n")


def test_a_clip_of_a_merged_shot_has_no_cut(archive, tmp_path):
    encode(archive.footage / "merged.mp4", chain(pan(1, 10), pan(2, 35)))
    archive.run(settings=PICTURES_ONLY)
    archive.reelcap("search", "merged", "--top", 1, "--to", tmp_path / "clips")
    with av.open(tmp_path / "clips/merged.mp4_0.334-1.5.mp4") as container:
        assert len(list(container.decode(video=0))) == 35


def test_copies_are_marked_found_once_and_left_out_of_a_unique_export(archive, tmp_path):
    frames = list(pan(7, 150, (180, 320), speed=0.002))
    encode(archive.footage / "original.mp4", frames[:75])
    encode(archive.footage / "later.mp4", frames[75:])
    (other := tmp_path / "other").mkdir()
    encode(
        other / "copy.mp4", (np.asarray(Image.fromarray(frame).resize((160, 90))) for frame in frames[13:70])
    )
    for folder in (other, archive.footage):
        archive.run(settings=PICTURES_ONLY, dataset=folder)
    rows = {row["file"]: row for row in archive.rows}
    assert {name: row["duplicate_of"] for name, row in rows.items() if row["duplicate_of"]} == {
        "copy.mp4": rows["original.mp4"]["id"]
    }

    index = open_index(archive.work)
    files = [hit.file for hit in index.search("coloured discs")]
    assert "copy.mp4" not in files and {"original.mp4", "later.mp4"} <= set(files)
    assert index.search("copy.mp4")[0].file == index.search("discs", under=other)[0].file == "copy.mp4"
    archive.reelcap("export", "--index", "--unique", "--to", sheet := tmp_path / "unique.csv")
    assert len(read_rows(sheet)) == len(archive.rows) - 1 and "copy.mp4" not in sheet.read_text()
    archive.reelcap("correct", edit(sheet, 0, caption="mine"))
    assert [row["file"] for row in archive.rows if row["duplicate_of"]] == ["copy.mp4"]
