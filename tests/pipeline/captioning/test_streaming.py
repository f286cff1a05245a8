import pytest
from PIL import Image

from models.captioners.batch import Caption
from pipeline.captioning.streaming import WINDOW, stream_captions


def test_picks_are_found_across_windows_and_only_they_reach_the_cnn(picknet, cnn_inputs, grey_video):
    video = grey_video([40] * 5 + [120] * WINDOW + [200] * WINDOW + [40])
    times = [time for time, _ in stream_captions(picknet, video)]
    assert times == [0.5, 5.5, WINDOW + 5.5, 2 * WINDOW + 5.5]
    assert cnn_inputs == pytest.approx([40, 120, 200, 40], abs=3)


def test_a_caption_comes_before_later_frames_are_read(picknet, cnn_inputs, grey_video):
    next(stream_captions(picknet, grey_video([40, 120, 200])))
    assert len(cnn_inputs) == 1


def test_a_short_clip_ends_with_its_ordinary_caption(picknet, tiny_run, monkeypatch):
    monkeypatch.setattr(picknet.network.picker, "log_odds", lambda difference: 30 + 0 * difference[:, 0])
    for clip in sorted((tiny_run.dataset / "clips").iterdir())[:3]:
        streamed = list(stream_captions(picknet, clip))
        assert len(streamed) == picknet.card.spec.frames
        assert streamed[-1][1] == picknet.caption(clip)


@pytest.mark.parametrize(("rate", "times"), [(0.5, [1.0, 3.0]), (0.01, [2.0])])
def test_the_rate_sets_the_glances(picknet, grey_video, rate, times):
    assert [time for time, _ in stream_captions(picknet, grey_video([40, 90, 140, 200]), rate)] == times


def test_an_image_is_one_pick(picknet, tmp_path):
    Image.new("RGB", (40, 40), "red").save(tmp_path / "red.png")
    assert list(stream_captions(picknet, tmp_path / "red.png")) == [
        (0, picknet.caption(tmp_path / "red.png"))
    ]


@pytest.mark.parametrize("neighbours", [0, 2])
def test_streaming_decodes_by_mbr_when_there_are_samples(
    picknet, use_mbr, grey_video, monkeypatch, neighbours
):
    video, generate, counts = grey_video([40, 120]), picknet.network.generate, []
    searched = list(stream_captions(picknet, video))
    sample = Caption("what every sample says")

    def generate_alike(videos, options):
        found = generate(videos, options)
        if options.temperatures:
            counts.append(len(found[0]))
            return [[sample] * len(captions) for captions in found]
        return found

    use_mbr(neighbours)
    monkeypatch.setattr(picknet.network, "generate", generate_alike)
    assert list(stream_captions(picknet, video)) == [(time, sample.text) for time, _ in searched]
    assert counts == [20, 20]
