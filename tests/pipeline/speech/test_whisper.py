"""With the real Whisper, on real speech."""

import av
import numpy as np
import pytest

from benchmarks.speech import sounds_without_speech, write_video
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.sound import track_wave
from pipeline.decoding.views import SAMPLE_RATE
from pipeline.runtime.errors import PipelineError
from pipeline.settings.index import IndexSettings
from pipeline.speech import stretches
from pipeline.speech.files import Transcriber
from pipeline.speech.whisper import WhisperSource

pytestmark = pytest.mark.slow

SILLY, WORKHOUSE, HELSTONE = "1688-142285-0002", "1688-142285-0009", "1688-142285-0005"


@pytest.fixture(scope="module")
def transcriber():
    with DecoderProcess() as decoder:
        yield Transcriber(IndexSettings(), decoder)


@pytest.fixture
def voice(real_data):
    return lambda name, start, seconds: track_wave(real_data / f"speech/{name}.flac", 0, -start, seconds)


def write_tracks(path, *waves):
    with av.open(path, "w") as container:
        streams = [container.add_stream("flac", SAMPLE_RATE, layout="mono") for _ in waves]
        for stream, wave in zip(streams, waves, strict=True):
            frame = av.AudioFrame.from_ndarray((32767 * wave[None]).astype("i2"), "s16", "mono")
            frame.pts, frame.rate = 0, SAMPLE_RATE
            container.mux(stream.encode(frame) + stream.encode())
    return path


def test_each_track_is_heard_and_a_voice_on_two_is_written_once(transcriber, voice, tmp_path):
    near, quiet = voice(SILLY, 2, 8), 0.01 * voice(WORKHOUSE, 2, 8)
    first, second = sorted(
        transcriber.transcribe(write_tracks(tmp_path / "a.mka", 0 * near, near, quiet, 0.5 * near)),
        key=lambda utterance: utterance.track,
    )
    assert (
        "thought me so silly" in first.text and "in the workhouse" in second.text and first.language == "en"
    )
    assert 1.5 < first.start < 3 and 4 < first.end < 5.5


def test_a_long_file_is_divided_between_words(transcriber, voice, tmp_path, monkeypatch):
    monkeypatch.setattr(stretches, "STRETCH_SECONDS", 10)
    video = write_video(tmp_path / "a.mp4", voice(SILLY, 8.5, 28) + voice(WORKHOUSE, 24, 28))
    assert len(list(stretches.stretches_of(str(video), transcriber.decoder.soundtrack(str(video))))) == 2
    first, second = transcriber.transcribe(video)
    assert first.text == "You don't mean that you thought me so silly?" and 23.5 < second.start < 25


def test_terms_to_expect_are_spelled_so(transcriber, real_data, monkeypatch):
    def heard():
        return " ".join(
            part.text for part in transcriber.transcribe(real_data / f"speech/{HELSTONE}.flac")
        ).lower()

    assert "helstone" not in heard()
    monkeypatch.setattr(transcriber.whisper, "terms", "Helstone, Milton")
    assert "helstone" in heard()


def test_music_noise_and_silence_have_no_transcript(transcriber):
    for name, wave in sounds_without_speech(8):
        assert list(transcriber.whisper.transcribe(wave.astype(np.float32), 0, 0)) == [], name


def test_a_wrong_model_or_language_is_refused(tmp_path):
    with pytest.raises(PipelineError, match="Whisper cannot be loaded from .* set index_speech=false"):
        WhisperSource(str(tmp_path)).converted(tmp_path / "weights")
    with pytest.raises(PipelineError, match="has no speech_language 'eng'. Did you mean 'en'"):
        Transcriber(IndexSettings(speech_language="eng"), DecoderProcess()).whisper  # noqa: B018
