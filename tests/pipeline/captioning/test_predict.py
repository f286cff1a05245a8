import json
from dataclasses import replace
from pathlib import Path

import pytest

from data.corpus import Corpus, Item
from pipeline.captioning import predict as stage
from pipeline.captioning.predict import predict
from pipeline.captioning.stored import StoreCaptioner
from pipeline.features.store import write_store
from pipeline.trained import generation
from pipeline.trained.networks import new_network, save_network
from tests.pipeline.toys import FEATURES, MASK, METADATA, SPEC


def test_it_resumes_from_its_shards_and_leaves_none_behind(tmp_path, monkeypatch):
    model, whole, broken = folders = [tmp_path / name for name in ("model", "whole", "broken")]
    for folder in folders:
        folder.mkdir()
    save_network(new_network(SPEC, METADATA), METADATA, model)
    rows = [{"features": features, "mask": mask} for features, mask in zip(FEATURES, MASK, strict=True)]
    write_store(tmp_path / "store", list("cab"), rows[0], {}, 2, rows)
    corpus = Corpus("table", Path(), tuple(Item(name, "", "test") for name in "cab"))
    inputs = StoreCaptioner(SPEC, model, {"2d": tmp_path / "store"}, {}, "cpu"), {}, corpus
    generate, sizes = generation.generate_captions, []

    def killed_at_the_fourth_batch(network, videos, *rest):
        sizes.append(len(videos))
        if len(sizes) == 4:
            raise KeyboardInterrupt
        captions, firsts = generate(network, videos, *rest), videos.inputs["2d"].values[:, 0, 0].tolist()
        return [
            replace(caption, notes={"first": first}) for caption, first in zip(captions, firsts, strict=True)
        ]

    monkeypatch.setattr(type(SPEC), "search_batch", 2)
    monkeypatch.setattr(generation, "generate_captions", killed_at_the_fourth_batch)
    predict(*inputs, whole)
    with pytest.raises(KeyboardInterrupt):
        predict(*inputs, broken)
    assert [path.name for path in broken.iterdir()] == [stage.SHARDS]

    assert predict(*inputs, broken).summary == "3 test captions"
    assert sizes == [2, 1, 2, 1, 1]
    assert [path.name for path in broken.iterdir()] == ["predictions.json"]
    written = (broken / "predictions.json").read_bytes()
    assert written == (whole / "predictions.json").read_bytes()
    expected = list(zip("cab", FEATURES[:, 0, 0].tolist(), strict=True))
    assert [(entry["image_id"], entry["first"]) for entry in json.loads(written)] == expected
