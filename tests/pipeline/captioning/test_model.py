import json
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from data.readers import read_corpus
from pipeline.captioning import UnreadableFile, load_model
from pipeline.captioning.clips import MediaClip
from pipeline.decoding.errors import Cause
from pipeline.decoding.views import Source
from pipeline.executors.worker_cache import clear_worker_cache
from pipeline.features.store import Store
from pipeline.runtime.errors import USER_ERRORS, PipelineError
from pipeline.storage.files import link_or_copy
from pipeline.storage.outputs import read_record
from tests.conftest import PAPERS


def training_store(work, recipe):
    described = json.loads(json.dumps(recipe.describe()))
    records = {folder: read_record(folder) for folder in (work / "features").glob("*/")}
    return next(Store(folder) for folder, record in records.items() if record.details["recipe"] == described)


def caption_many(model, requests):
    try:
        with mock.patch("pipeline.captioning.model.SMALL_BATCH", 2):
            return list(model.caption_clips([MediaClip(*request) for request in requests]))
    finally:
        clear_worker_cache()  # which holds the decoding process


@pytest.fixture(scope="module", params=PAPERS)
def model(request, tiny_run, tmp_path_factory):
    copy = shutil.copytree(
        tiny_run.work / "models" / request.param, tmp_path_factory.mktemp("alone") / "copy"
    )
    with load_model(copy, "cpu") as model:
        yield model
    shutil.rmtree(copy)


def test_a_copy_of_the_folder_writes_what_predict_wrote(model, tiny_run):
    corpus = read_corpus(tiny_run.dataset)
    predicted = json.loads((tiny_run.work / f"{model.card.captioner}.predictions.json").read_text())
    written = [
        {"image_id": item.id, **model.describe(Source(str(corpus.media_path(item))), item.category)}
        for item in corpus.split("test")
    ]
    assert written == predicted


def test_features_are_those_that_training_read(model, tiny_run):
    """Unlike a small model's captions, they change with any slip in sampling or preprocessing."""
    for name, samples in model.decode(Source(str(tiny_run.dataset / "clips/clip0008.mp4"))).items():
        store = training_store(tiny_run.work, model.card.recipe(model.streams[name], model.card.precision))
        [stored] = store.read(np.array([store.rows["clip0008"]]))
        [rows] = model.extract([{name: samples}])
        np.testing.assert_allclose(rows[name]["features"], stored, rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_cpu_extracts_in_float32_whatever_the_model_was_trained_with(
    picknet, grey_video, monkeypatch, precision
):
    card, source = replace(picknet.card, precision=precision), Source(str(grey_video([40, 120])))
    monkeypatch.setattr("pipeline.captioning.loading.read_model", lambda _: card)
    with load_model(card.folder, "cpu") as halved:
        found, expected = (
            next(opened.extract([{"2d": opened.decode(source)["2d"]}]))["2d"] for opened in (halved, picknet)
        )
    assert np.array_equal(found["features"], expected["features"])


def test_an_image_is_captioned_and_needs_no_category(model, tmp_path):
    Image.new("RGB", (90, 50), "red").save(tmp_path / "red.jpg")
    assert model.metadata.categories
    words = model.caption(tmp_path / "red.jpg").split()
    assert words and set(words) <= set(model.metadata.vocabulary.words[4:])


def test_the_category_reaches_the_network(picknet, grey_video):
    decoded, known = picknet.decode(Source(str(grey_video([40])))), picknet.metadata.categories
    assert picknet.features(decoded, known[1]).category.nonzero().tolist() == [[0, 1]]
    assert not picknet.features(decoded).category.any()
    with pytest.raises(PipelineError, match=f"no category '{known[1]}x'. Did you mean '{known[1]}'"):
        picknet.features(decoded, f"{known[1]}x")


def test_the_cnn_sees_only_picked_frames(picknet, cnn_inputs, grey_video, monkeypatch):
    source = Source(str(grey_video([40, 40, 40, 120, 120, 120, 200, 200])))
    assert picknet.describe(source)["picks"] == [0, 3, 6]
    assert cnn_inputs == pytest.approx([40, 120, 200], abs=3)

    decoded = picknet.decode(source)
    thrifty = picknet.network.encode(picknet.features(decoded))["video"]
    monkeypatch.setattr(picknet.network, "samples_needed", lambda name, pixels: None)
    assert picknet.network.encode(picknet.features(decoded))["video"].allclose(thrifty, atol=1e-4)


def test_many_files_get_what_each_gets_alone_in_order_with_bad_ones_in_between(model, tiny_run, tmp_path):
    corpus = read_corpus(tiny_run.dataset)
    good = [(Source(str(corpus.media_path(item))), item.category) for item in corpus.items[:4]]
    (tmp_path / "empty.mp4").touch()
    empty, missing = ((Source(str(tmp_path / name)), None) for name in ("empty.mp4", "missing.mp4"))
    requests = [empty, missing, good[0], empty, *good[1:], missing]
    found = [getattr(output, "cause", output) for output in caption_many(model, requests)]
    alone = [model.describe(*request)["caption"] for request in good]
    assert found == [Cause.EMPTY, Cause.MISSING, alone[0], Cause.EMPTY, *alone[1:], Cause.MISSING]


def test_each_of_many_files_reaches_the_network_with_its_own_features_and_category(
    model, tiny_run, monkeypatch
):
    """A small model may write the same caption for every file, which would hide a slip in their order."""
    corpus, seen = read_corpus(tiny_run.dataset), []
    requests = [(Source(str(corpus.media_path(item))), item.category) for item in corpus.items[:3]]
    generate = model.generate
    monkeypatch.setattr(model, "generate", lambda videos: seen.append(videos) or generate(videos))
    caption_many(model, requests)
    alone = [model.features(model.decode(source), category) for source, category in requests]
    assert [len(videos) for videos in seen] == [2, 1]
    assert torch.equal(*(torch.cat([videos.category for videos in batches]) for batches in (seen, alone)))
    for name in model.streams:
        found, expected = (
            torch.cat([videos.inputs[name].values for videos in batches]) for batches in (seen, alone)
        )
        torch.testing.assert_close(found, expected, rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("neighbours", [None, 0, 2])
def test_of_many_files_the_cnn_sees_only_picked_frames_unless_neighbours_need_all(
    picknet, cnn_inputs, use_mbr, grey_video, neighbours
):
    seconds = [40, 40, 40, 120, 120, 120, 200, 200]
    if neighbours is not None:
        use_mbr(neighbours)
    captions, generate = [], picknet.generate
    with mock.patch.object(
        picknet, "generate", lambda videos: captions.extend(new := generate(videos)) or new
    ):
        caption_many(picknet, [(Source(str(grey_video(seconds))), None)] * 3)
    assert [caption.notes["picks"] for caption in captions] == [[0, 3, 6]] * 3
    assert cnn_inputs == pytest.approx((seconds if neighbours else [40, 120, 200]) * 3, abs=3)


def test_a_bad_file_is_named_and_the_model_goes_on(picknet, grey_video, tmp_path):
    (tmp_path / "empty.mp4").touch()
    with pytest.raises(UnreadableFile, match="empty.mp4: empty file.*copy or download it again"):
        picknet.caption(tmp_path / "empty.mp4")
    assert picknet.caption(grey_video([40]))


@pytest.mark.parametrize(
    "lost",
    ["model.json", "shape.json", "vocabulary.json", "weights.safetensors", "backbones/grey/backbone.json"],
)
def test_a_folder_that_lacks_a_file_is_refused_by_name(tiny_run, tmp_path, lost):
    copy = shutil.copytree(tiny_run.work / "models/picknet", tmp_path / "m", copy_function=link_or_copy)
    (copy / lost).unlink()
    with pytest.raises(USER_ERRORS, match=lost):
        load_model(copy)


def test_a_model_of_imported_features_is_refused(tiny_run, tmp_path):
    saved = json.loads((tiny_run.work / "models/marn/model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps({**saved, "imported": ["resnet18"]}))
    with pytest.raises(PipelineError, match=r"imported features \(resnet18\)"):
        load_model(tmp_path)
