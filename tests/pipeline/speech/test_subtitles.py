import av
import pytest

from pipeline.decoding.process import DecoderProcess
from pipeline.settings.index import IndexSettings
from pipeline.speech.files import Transcriber
from pipeline.speech.subtitles import find_subtitles
from tests.pipeline.decoding.clips import numbered, write_video

SRT = "1\n00:00:01,000 --> 00:00:02,500\n<i>Good</i> evening,\nZoë.\n\n"
SRT += "2\n00:00:03,000 --> 00:00:04,000\n{\\an8}Bye\n"
CUES = [(1, 2.5, "Good evening, Zoë."), (3, 4, "Bye")]


@pytest.fixture(scope="module")
def transcribe():
    with DecoderProcess() as decoder:
        transcriber = Transcriber(IndexSettings(speech_model="/no/model/is/needed"), decoder)
        yield lambda path: list(transcriber.transcribe(path))


def cues(utterances):
    return [(utterance.start, utterance.end, utterance.text) for utterance in utterances]


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "a.mp4", numbered(25), rate=5)


def test_subtitles_beside_a_file_are_its_transcript(video, transcribe):
    video.with_name("a.de.SRT").write_bytes(SRT.replace("\n", "\r\n").encode("utf-16"))
    assert cues(found := transcribe(video)) == CUES and found[0].language == "de"


def test_subtitles_inside_a_file_are_its_transcript(video, transcribe):
    (srt := video.with_name("other.srt")).write_text(SRT)
    with av.open(video) as pictures, av.open(srt) as words, av.open(video.with_name("b.mkv"), "w") as muxed:
        streams = [muxed.add_stream_from_template(source.streams[0]) for source in (pictures, words)]
        for source, stream in zip((pictures, words), streams, strict=True):
            for packet in (packet for packet in source.demux() if packet.size):
                packet.stream = stream
                muxed.mux(packet)
    assert cues(transcribe(video.with_name("b.mkv"))) == CUES


def test_a_drones_telemetry_is_not_speech(video, transcribe):
    telemetry = '<font size="28">FrameCnt: 1, DiffTime: 33ms\n[iso: 100] [shutter: 1/200.0]</font>'
    video.with_suffix(".SRT").write_text(f"1\n00:00:00,000 --> 00:00:00,033\n{telemetry}\n")
    assert transcribe(video) == []


def test_subtitles_that_cannot_be_read_are_named(video, transcribe, caplog):
    video.with_suffix(".srt").write_text(SRT.replace("00:00:03,000", "00:0x:03"))
    assert transcribe(video) == [] and "a.srt, cue 2" in caplog.text


def test_each_file_gets_only_its_own_subtitles(tmp_path):
    (tmp_path / "more").mkdir()
    for name in ("a.srt", "a.en-GB.vtt", "a.mov.srt", "a2.srt", "more/a.srt", "a.txt"):
        (tmp_path / name).touch()
    assert find_subtitles(tmp_path, ["a.mov", "more/a.wav", "b.mp4", "absent/a.mp4"]) == {
        "a.mov": ["a.en-GB.vtt", "a.mov.srt", "a.srt"],
        "more/a.wav": ["more/a.srt"],
    }
