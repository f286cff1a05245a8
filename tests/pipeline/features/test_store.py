import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.cache.shards import CacheIndex, ItemCache
from pipeline.features.shards import FeatureEncoding, snapshot
from pipeline.features.store import open_store, write_store
from pipeline.runtime.errors import PipelineError


def row_of(key):
    mask = np.arange(3) <= int(key) % 3
    features = np.where(mask[:, None], np.float32(key), np.zeros((3, 2), np.float32))
    return {
        "features": features,
        "mask": mask,
        "times": np.where(mask, 1, np.nan)[:, None].astype(np.float32),
    }


def cache_of(folder, *shards):
    cache = ItemCache(folder / "cache", FeatureEncoding(), shard_size=3)
    for keys in shards:
        cache.write_shard({key: row_of(key) for key in keys})
    return cache.shards()


@settings(max_examples=15)
@given(st.lists(st.sampled_from("012345678"), min_size=1, max_size=14), st.sampled_from([2, 3]))
def test_a_snapshot_holds_each_ids_own_row(tmp_path_factory, keys, shard_size):
    folder, wanted = tmp_path_factory.mktemp("s"), {f"id{number}": key for number, key in enumerate(keys)}
    snapshot(cache_of(folder, "012", "34", "567", "82"), wanted, folder / "store", {}, shard_size)
    store = open_store(folder / "store")
    assert sorted(store.ids) == sorted(wanted)
    for item_id, key in wanted.items():
        assert np.array_equal(store[item_id], np.full((int(key) % 3 + 1, 2), int(key)))


@pytest.fixture
def store(tmp_path):
    snapshot(
        cache_of(tmp_path, "012", "34"),
        {f"é {key}": key for key in "01234"},
        tmp_path / "store",
        {"layer": "x"},
        3,
    )
    return tmp_path / "store"


def test_it_is_plain_zarr_with_named_axes_and_full_shards_are_linked(store):
    group = zarr.open_group(store, mode="r")
    assert (group.metadata.zarr_format, dict(group.attrs)) == (3, {"format_version": 1, "layer": "x"})
    assert group["features"].metadata.dimension_names == ("item", "sample", "feature")
    assert group["features"][:, 0, 0].tolist() == [int(name[-1]) for name in group["ids"][:]]
    assert [path.stat().st_nlink for path in sorted(store.glob("features/c.*"))] == [2, 1]


def test_missing_data_is_never_taken_for_zeros(store):
    (store / "features" / "c.1.0.0").unlink()
    with pytest.raises(PipelineError, match="lost the features of 'é 3'"):
        open_store(store)["é 3"]


def test_a_newer_store_is_refused(store):
    zarr.open_group(store).attrs["format_version"] = 2
    with pytest.raises(PipelineError, match="format version 2"):
        open_store(store)


def test_a_cut_shard_counts_as_not_extracted_and_is_replaced(tmp_path):
    shards = cache_of(tmp_path, "012", "34")
    [file] = next(shard for shard in shards if "3" in shard.keys).folder.glob("features/c.*")
    file.write_bytes(b"cut")
    assert CacheIndex(tmp_path / "cache").done == set("012")
    cache_of(tmp_path, "34")
    assert CacheIndex(tmp_path / "cache").done == set("01234")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_rows_read_straight_from_the_files_are_zarrs_and_a_cut_file_is_refused(tmp_path, dtype):
    values = np.random.default_rng(0).normal(size=(11, 2, 3, 5)).astype(dtype)
    rows = [{"features": features, "mask": np.ones(2, bool)} for features in values]
    write_store(tmp_path, [str(number) for number in range(11)], rows[0], {}, 4, rows)
    store, wanted = open_store(tmp_path), [10, 0, 5, 5, 3]
    assert store._is_as_written
    assert np.array_equal(store.read(wanted), values[wanted])
    file = tmp_path / "features" / "c.1.0.0.0"
    whole = file.read_bytes()
    for size in (0, 30, len(whole) - 16, len(whole) - 1):
        file.write_bytes(whole[:size])
        with pytest.raises(PipelineError, match="lost the features"):
            store.read([5])
    zarr.create_array(tmp_path / "features", data=values, overwrite=True)
    assert np.array_equal(open_store(tmp_path).read(wanted), values[wanted])
