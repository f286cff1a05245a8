import numpy as np
import pytest

from data.corpus import Corpus, Item
from models.backbones.weights import fetch_backbone
from models.captioners.spec import Stream
from pipeline.cache.shards import forget_failures
from pipeline.corpus.catalogue import Catalogue
from pipeline.features.extraction import assemble_store
from pipeline.features.recipes import Recipe
from pipeline.features.shards import write_shard
from pipeline.runtime.errors import PipelineError
from pipeline.settings.general import General


def test_no_store_is_made_while_a_video_has_neither_features_nor_a_cause(tmp_path):
    fetch_backbone("grey", "", tmp_path)
    recipe, settings = Recipe(Stream("grey", "pixels"), tmp_path), General(max_failures=1)
    items = tuple(Item(name, f"{name}.mp4", "train") for name in "ab")
    catalogue = Catalogue(Corpus("table", tmp_path, items), {"a": "a", "b": "b"})
    row = {"features": np.ones((1, 3), np.float32), "mask": np.ones(1, bool)}
    write_shard(recipe.cache(tmp_path), {"a": row}, {"b": "timed out: after 60 s"}, 4)
    assert assemble_store(recipe, catalogue, tmp_path, settings, tmp_path).summary == "1 items, 1 left out"

    forget_failures(recipe.cache(tmp_path), every=False)  # as another command does when it begins
    with pytest.raises(PipelineError, match="has lost 1 videos.*Run this one again"):
        assemble_store(recipe, catalogue, tmp_path, settings, tmp_path)
