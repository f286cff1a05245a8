import numpy as np
import pytest
import torch

from models.backbones.network import load_backbone
from models.backbones.weights import fetch_backbone
from models.captioners.spec import Stream
from pipeline.decoding.views import Samples
from pipeline.executors.worker_cache import clear_worker_cache
from pipeline.features import engines
from pipeline.features.engines import EngineOptions, TorchEngine
from pipeline.features.extraction import extraction_job
from pipeline.features.extractor import Batcher, Extractor, read_layer
from pipeline.features.recipes import Recipe
from pipeline.runtime.devices import AdaptiveBatch
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.stopwatch import Stopwatch
from pipeline.settings.general import General

POOLED, GRID = Stream("resnet18", "pooled", 3, size=96), Stream("resnet18", "grid", 3, size=96, parts=2)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    fetch_backbone("resnet18", "random", folder)
    return folder


def samples_of(seed, real):
    pixels = np.random.default_rng(seed).integers(0, 256, (3, 1, 96, 96, 3), np.uint8)
    return Samples(pixels, np.where(np.arange(3) < real, 1.0, np.nan)[:, None])


def rows_of(batcher, items):
    """For each item, a row for each of the batcher's recipes."""
    wanted = {key: dict.fromkeys(batcher.recipes, samples) for key, samples in items.items()}
    finished = [result for key in items for result in batcher.add(key, wanted[key])]
    batcher.launch_rest()
    rows = {(key, recipe): row for key, recipe, row in [*finished, *batcher.collect()]}
    return {key: [rows[key, recipe] for recipe in batcher.recipes] for key in items}


def extract(weights, items, streams, device="cpu", precision="float32", engine=None):
    engine = engine or TorchEngine(load_backbone(weights).to(device), precision)
    recipes = [Recipe(stream, weights) for stream in streams]
    return rows_of(Batcher(engine, AdaptiveBatch(4, "samples"), recipes, pad=True), items)


def test_rows_are_the_backbones_own_whatever_else_is_in_the_batch(weights):
    items = {"a": samples_of(0, 3), "b": samples_of(1, 2), "c": samples_of(2, 1), "d": samples_of(3, 3)}
    pooled, grid = extract(weights, items, [POOLED, GRID])["b"]
    assert pooled["mask"].tolist() == [True, True, False]
    assert not pooled["features"][2].any()
    assert np.array_equal(
        pooled["features"], extract(weights, {"b": items["b"]}, [POOLED])["b"][0]["features"]
    )
    direct = load_backbone(weights)(torch.from_numpy(items["b"].pixels[:2]))
    np.testing.assert_allclose(pooled["features"][:2], direct["pooled"], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(
        grid["features"][:2, 1], direct["grid"][:, :2, 1:].mean((1, 2)), rtol=1e-2, atol=1e-3
    )


@pytest.mark.parametrize(("pad", "sizes"), [(True, [4, 4]), (False, [4, 2])])
def test_several_backbones_each_run_once_on_the_videos_that_want_them(
    weights, tmp_path, monkeypatch, pad, sizes
):
    fetch_backbone("grey", "", tmp_path)
    pooled, grid = Recipe(POOLED, weights), Recipe(GRID, weights)
    grey = Recipe(Stream("grey", "pixels", 3), tmp_path)
    items = {"a": samples_of(0, 3), "b": samples_of(1, 2), "c": samples_of(2, 1)}
    expected = extract(weights, items, [POOLED, GRID])
    white = Samples(np.full(grey.view.shape, 255, np.uint8), np.ones((3, 1)))
    videos = {
        "a": {pooled: items["a"], grid: items["a"], grey: white},
        "only grey": {grey: white},
        "nothing": {},
        "b": {grid: items["b"]},
        "c": {pooled: items["c"]},
    }

    launch, launched = TorchEngine.launch, {"resnet18": [], "grey": []}
    monkeypatch.setattr(
        TorchEngine, "launch", lambda *given: launched[given[0].name].append(given[2]) or launch(*given)
    )
    extractor = Extractor(
        [pooled, grey, grid], torch.device("cpu"), EngineOptions("torch", batch_size=4, pad=pad)
    )
    found = list(extractor.extract(videos.items()))

    assert launched == {"resnet18": sizes, "grey": sizes}
    for recipe, keys in {pooled: ["a", "c"], grid: ["a", "b"], grey: ["a", "only grey"]}.items():
        assert [key for key, row_recipe, _ in found if row_recipe == recipe] == keys
    for key, recipe, row in found:
        if recipe == grey:
            np.testing.assert_allclose(row["features"], 1, rtol=1e-3)
        else:
            alone, tolerance = expected[key][recipe == grid], 0 if pad else 2e-3
            assert np.array_equal(row["mask"], alone["mask"])
            np.testing.assert_allclose(
                row["features"], alone["features"], rtol=tolerance, atol=tolerance / 10
            )


def test_out_of_memory_it_goes_on_with_a_smaller_batch(weights):
    class Cramped(TorchEngine):
        def launch(self, samples, size, read):
            if size > 1:
                raise torch.OutOfMemoryError
            return super().launch(samples, size, read)

    items = {"a": samples_of(0, 3), "b": samples_of(1, 2)}
    found, expected = (
        extract(weights, items, [POOLED], engine=engine) for engine in (Cramped(load_backbone(weights)), None)
    )
    for key in items:
        np.testing.assert_allclose(
            found[key][0]["features"], expected[key][0]["features"], rtol=1e-4, atol=1e-5
        )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_launching_a_batch_on_cuda_does_not_wait_for_it(weights):
    engine, samples = TorchEngine(load_backbone(weights).to("cuda"), "float16"), list(samples_of(0, 3).pixels)
    [expected] = engine.launch(samples, 4, lambda layers: [layers])()
    torch.cuda.set_sync_debug_mode("error")
    try:
        pending = engine.launch(samples, 4, lambda layers: [layers])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(pending()[0], expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_half_precision_on_cuda_agrees_with_the_cpu(weights):
    items = {"a": samples_of(0, 3)}
    cpu, cuda = (
        extract(weights, items, [POOLED], *how)["a"][0]["features"] for how in ([], ["cuda", "float16"])
    )
    assert torch.cosine_similarity(torch.from_numpy(cpu), torch.from_numpy(cuda)).min() > 0.999


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_batch_that_is_too_large_on_cuda_is_halved(weights):
    if torch.cuda.get_device_name() == "emulated":
        pytest.skip("the emulated device has no memory to run out of")
    engine, items = TorchEngine(load_backbone(weights).to("cuda")), {"a": samples_of(0, 3)}
    expected = extract(weights, items, [POOLED], engine=engine)["a"][0]["features"]
    batcher = Batcher(engine, AdaptiveBatch(4096, "samples"), [Recipe(POOLED, weights)], pad=True)
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2**29
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties().total_memory)
    try:
        [row] = rows_of(batcher, items)["a"]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert batcher.batch.size < 4096
    np.testing.assert_allclose(row["features"], expected, rtol=1e-2, atol=1e-2 * expected.max())


@pytest.mark.parametrize("side", [1, 2, 4, 9])
def test_on_mps_a_grid_is_pooled_to_sizes_that_do_not_divide_it(monkeypatch, side):
    grid, stream = torch.rand(2, 7, 5, 3), Stream("resnet18", "grid", parts=side)
    on_cpu = read_layer({"grid": grid}, stream)["features"]
    exact = torch.nn.functional.adaptive_avg_pool2d(grid.permute(0, 3, 1, 2), side)
    assert torch.equal(on_cpu, exact.flatten(2).mT.half())
    monkeypatch.setattr(torch.Tensor, "is_mps", True)
    monkeypatch.delattr(torch.nn.functional, "adaptive_avg_pool2d")
    torch.testing.assert_close(read_layer({"grid": grid}, stream)["features"], on_cpu)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("stream", [POOLED, GRID, Stream("resnet18", "grid", 3, size=96)])
def test_features_that_are_not_finite_are_refused(weights, stream, value):
    backbone = load_backbone(weights)
    backbone.register_forward_hook(lambda _, inputs, layers: {stream.layer: layers[stream.layer] + value})
    with pytest.raises(PipelineError, match="resnet18 gives features that are not finite"):
        extract(weights, {"a": samples_of(0, 3)}, [stream], engine=TorchEngine(backbone))


def test_a_finite_value_beyond_float16_is_clamped():
    grid = torch.tensor([1e6, -1e6, 1.5]).expand(1, 2, 2, 3)
    assert read_layer({"grid": grid}, GRID)["features"][0, 0].tolist() == [65504, -65504, 1.5]


def test_float16_on_a_cpu_is_said_to_be_slow(weights, monkeypatch):
    notes, backbone = [], load_backbone(weights)
    monkeypatch.setattr(engines.log, "warning", notes.append)
    for precision in ("float32", "float16"):
        TorchEngine(backbone, precision)
    assert ["Set precision=float32" in note for note in notes] == [True]


def test_an_empty_batch_tries_the_backbone_and_writes_nothing(weights, tmp_path, monkeypatch):
    launch, launched = TorchEngine.launch, []
    monkeypatch.setattr(TorchEngine, "launch", lambda *given: launched.append(given[1]) or launch(*given))
    recipes = [Recipe(stream, weights) for stream in (POOLED, GRID)]
    job = extraction_job(recipes, [], tmp_path, General(engine="torch", device="cpu"))
    try:
        assert not list(job.compute([job.cache, *job.companions], [], Stopwatch()))
    finally:
        clear_worker_cache()
    assert sum(map(len, launched)) == POOLED.count
    assert list(tmp_path.iterdir()) == []
