"""Speech and text on screen, from the files to a search."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

from benchmarks.footage import encode, pan
from pipeline.corpus.left_out import read_left_out
from pipeline.decoding.sound import track_wave
from pipeline.retrieval.published import IndexFolder
from pipeline.retrieval.search import open_index
from pipeline.runtime.errors import PipelineError
from tasks import DetectShots, ReadScreenText, TranscribeSpeech
from tests.pipeline.decoding.clips import write_sound
from tests.tasks.archives import Archive

SILLY, WORKHOUSE = "speech/1688-142285-0002.flac", "speech/1688-142285-0009.flac"
SRT = "1\n00:00:00,200 --> 00:00:00,900\nGood evening\n"


def write_titled(path, title, wave=None):
    def frames():
        for frame in pan(5, 30, (180, 320)):
            ImageDraw.Draw(picture := Image.fromarray(frame)).text(
                (20, 130), title, font_size=26, stroke_width=2, stroke_fill="black"
            )
            yield np.asarray(picture)

    return encode(path, frames(), 5, wave)


def test_what_is_said_and_written_is_found(archive, real_data):
    write_titled(archive.footage / "talk.mp4", "Maria Okonkwo", track_wave(real_data / SILLY, 0, -2, 6))
    shutil.copy(real_data / WORKHOUSE, archive.footage / "recorder.flac")
    (archive.footage / "shapes.srt").write_text(SRT)
    log = archive.run(settings="index_captions=false").log
    assert (
        log.index("can be searched now") < log.index("Starting TranscribeSpeech") and "only sound" not in log
    )
    assert read_left_out(IndexFolder(archive.work).joined[0]).keys() == {"broken"}

    index = open_index(archive.work)
    hits = [
        index.search(query)[0] for query in ("thought me so silly", "okonkwo", "workhouse", "good evening")
    ]
    assert [(hit.file, hit.matched[0]) for hit in hits] == [
        *(("talk.mp4", "speech"), ("talk.mp4", "text")),
        *(("recorder.flac", "speech"), ("shapes.mp4", "speech")),
    ]
    assert 2.8 < hits[0].start < 4 and (hits[1].start, hits[3].start) == (0, 0.2)
    assert archive.rows[-1]["file"] == "recorder.flac" and not any(archive.rows[-1]["embedding"])

    (archive.footage / "shapes.srt").write_text(SRT.replace("evening", "morning"))
    assert "TranscribeSpeech: the subtitles changed" in archive.run(settings="index_captions=false").log
    archive.run(settings="index_captions=false,index_speech=false,index_text=false")
    assert {(row["speech"], row["screen_text"]) for row in archive.rows} == {(None, None)}
    assert read_left_out(IndexFolder(archive.work).joined[0])["recorder.flac"] == "it has only sound"


def test_a_folder_of_sound_alone_is_indexed_with_no_network(tmp_path):
    (sounds := Archive(tmp_path / "sounds", tmp_path / "work", "speech_model=/none")).footage.mkdir()
    write_sound(sounds.footage / "take.wav", "pcm_s16le").with_suffix(".srt").write_text(SRT)
    sounds.run()
    assert sounds.reelcap("search", "evening").log.endswith("\tspeech: Good evening\n")
    for stage in (DetectShots, ReadScreenText):
        with pytest.raises(PipelineError, match="holds no videos or images, only sound"):
            sounds.attempt(stage)


@pytest.mark.parametrize("executor", ["dask", "slurm"])
def test_both_stages_run_on_a_cluster(tmp_path, real_data, luigi, executor, request):
    if executor == "slurm":
        request.getfixturevalue("slurm")
    (footage := tmp_path / "footage").mkdir()
    write_titled(footage / "talk.mp4", "Maria Okonkwo", track_wave(real_data / SILLY, 0, 0, 6))
    flags = ["--dataset", footage, "--work-dir", tmp_path]
    luigi(DetectShots.task_family, *flags)
    for stage in (TranscribeSpeech, ReadScreenText):
        luigi(stage.task_family, *flags, "--executor", executor, "--set", "slurm.interface=lo,slurm.cpus=1")
    assert (
        "so silly" in json.loads(next(tmp_path.glob("transcripts/*/transcripts.jsonl")).read_text())["text"]
    )
    assert json.loads(next(tmp_path.glob("screen-text/*/text.jsonl")).read_text())["text"] == "Maria Okonkwo"


def test_transcribe_prints_web_vtt_or_json_and_goes_on_after_a_bad_file(real_data, reelcap):
    done = reelcap("transcribe", "absent.wav", real_data / SILLY, "--json", check=False)
    assert done.returncode == 1 and "absent.wav: missing file" in done.stderr
    line = json.loads(done.stdout)
    assert list(line) == ["file", "start", "end", "text", "language"] and line["language"] == "en"
    header, cue = reelcap("transcribe", real_data / SILLY).stdout.strip().split("\n\n")
    assert header == "WEBVTT" and cue.endswith(f" --> 00:00:0{line['end']:.3f}\n{line['text']}")
