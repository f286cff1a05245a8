"""The driver: decode each video once, feed every backbone that still needs it, and write shards."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.catalogue import Catalogue
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.views import Source, View
from pipeline.features.failures import report_failures
from pipeline.features.frames import KeptFrames, decode_ahead
from pipeline.features.recipes import Recipe
from pipeline.features.shards import failures_in, read_pool, settled_keys, snapshot, write_shard
from pipeline.features.store import STORE, Row
from pipeline.outputs import Outcome, locked, start_anew
from pipeline.progress import progress
from pipeline.settings.general import General

if TYPE_CHECKING:
    from pipeline.features.extractor import Extractor


class _Filling:
    """The shard that is being filled for one recipe."""

    def __init__(self, recipe: Recipe, pool: Path, keys: Iterable[str], capacity: int) -> None:
        self.recipe = recipe
        self.view = recipe.view
        self.pool = pool
        self.capacity = capacity
        self.lacking = set(keys) - settled_keys(read_pool(pool))
        self.rows: dict[str, Row] = {}
        self.failures: dict[str, str] = {}

    def add(self, key: str, row: Row) -> None:
        if key in self.lacking:
            self.rows[key] = row
        if len(self.rows) == self.capacity:
            self.write()

    def write(self) -> None:
        if self.rows or self.failures:
            write_shard(self.pool, self.rows, self.failures, self.capacity)
            self.rows, self.failures = {}, {}


def _load_extractors(
    fillings: Sequence[_Filling], settings: General
) -> list[tuple["Extractor", list[_Filling]]]:
    from models.backbones.network import load_backbone
    from pipeline.devices import choose_device
    from pipeline.features.extractor import Extractor

    groups: dict[tuple[Path, View], list[_Filling]] = {}
    for filling in fillings:
        groups.setdefault((filling.recipe.weights, filling.view), []).append(filling)
    device = choose_device(settings.device)
    backbones = {folder: load_backbone(folder).to(device) for folder in {folder for folder, _ in groups}}
    extractors = []
    for (folder, view), group in groups.items():
        streams = [filling.recipe.stream for filling in group]
        extractor = Extractor(backbones[folder], view, streams, settings.precision, settings.extraction_batch)
        extractors.append((extractor, group))
    return extractors


def _fill(
    fillings: Sequence[_Filling], sources: Mapping[str, Source], settings: General, kept: KeptFrames
) -> None:
    extractors = _load_extractors(fillings, settings)

    def store(finished: Iterable[tuple[str, list[Row]]], group: list[_Filling]) -> None:
        for key, rows in finished:
            for filling, row in zip(group, rows, strict=True):
                filling.add(key, row)

    jobs = []
    for key, source in sources.items():
        if views := dict.fromkeys(filling.view for filling in fillings if key in filling.lacking):
            jobs.append((key, source, list(views)))
    with closing(decode_ahead(jobs, settings, kept)) as results:
        for key, decoded in progress(results, "Extracting", "video", total=len(jobs)):
            if isinstance(decoded, DecodeError):
                for filling in fillings:
                    if key in filling.lacking:
                        filling.failures[key] = str(decoded)
                continue
            for extractor, group in extractors:
                if any(key in filling.lacking for filling in group):
                    store(extractor.add(key, decoded[extractor.view]), group)
            for view in decoded:
                kept.free(key, view)
    for extractor, group in extractors:
        store(extractor.finish(), group)
    for filling in fillings:
        filling.write()


def extract(
    recipes: Sequence[Recipe],
    sources: Mapping[str, Source],
    work_dir: Path,
    settings: General,
    rerun_token: str = "",
) -> int:
    """See that each recipe's pool has every source, and count the sources that had to be decoded."""
    pools = {work_dir / "shards" / recipe.name: recipe for recipe in recipes}
    with ExitStack() as locks:
        for pool in sorted(pools):  # in one order, so that two runs cannot each hold what the other awaits
            locks.enter_context(locked(pool))
            if rerun_token:
                start_anew(pool, rerun_token)
            for abandoned in pool.glob(".*.tmp"):
                shutil.rmtree(abandoned, ignore_errors=True)
        fillings = [_Filling(recipe, pool, sources, settings.shard_size) for pool, recipe in pools.items()]
        fillings = [filling for filling in fillings if filling.lacking]
        if fillings:
            _fill(fillings, sources, settings, KeptFrames(work_dir / "frames", settings.decoder))
    return len({key for filling in fillings for key in filling.lacking})


def assemble_store(
    recipe: Recipe, catalogue: Catalogue, work_dir: Path, settings: General, folder: Path
) -> Outcome:
    """Make the data set's store from the recipe's pool."""
    pool = work_dir / "shards" / recipe.name
    with locked(pool):
        shards = read_pool(pool)
        failed = report_failures(catalogue, failures_in(shards), settings.max_failures, folder)
        description = recipe.describe()
        count = snapshot(shards, catalogue.keys, folder / STORE, description, settings.shard_size)
    summary = f"{count:,} items" + (f", {failed:,} left out" if failed else "")
    return Outcome(summary, {"items": count, "failed": failed, "pool": pool.name, "recipe": description})
