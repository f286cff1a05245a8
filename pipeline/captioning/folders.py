"""The CaptionFiles stage: a caption for each item, kept in shards by the content of its media."""

import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from data.corpus import Item
from pipeline.captioning.model import TrainedModel
from pipeline.catalogue import Catalogue
from pipeline.decoding.errors import DecodeError
from pipeline.features.failures import report_failures
from pipeline.features.frames import decode_ahead
from pipeline.features.shards import RECEIPT_FILE
from pipeline.files import digest, read_json, write_json, write_text
from pipeline.outputs import Outcome, locked, start_anew
from pipeline.progress import progress
from pipeline.settings.general import General

Result = dict[str, str]  # {"caption": ...}, or {"failure": its cause}


def caption_files(
    model_folder: Path, catalogue: Catalogue, pool: Path, settings: General, rerun_token: str, output: Path
) -> Outcome:
    """Caption what the model's pool lacks, then write a line for each item to `output`."""
    with TrainedModel(model_folder, settings.device) as model, locked(pool):
        if rerun_token:
            start_anew(pool, rerun_token)
        pool.mkdir(exist_ok=True)
        items = [item for item in catalogue.corpus.items if item.id in catalogue.keys]
        names = {item: digest(catalogue.keys[item.id], _category(model, item)) for item in items}
        results = _read_shards(pool)
        lacking = {name: item for item, name in names.items() if name not in results}
        results |= _caption(model, lacking, catalogue, pool, settings)

    by_item = {item: results[name] for item, name in names.items()}
    failures = {catalogue.keys[item.id]: own["failure"] for item, own in by_item.items() if "failure" in own}
    failed = report_failures(catalogue, failures, settings.max_failures, output.parent)
    entries = [
        {"id": item.id, "file": item.media, **own} for item, own in by_item.items() if "caption" in own
    ]
    write_text(output, "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries))
    summary = f"{len(entries):,} captions" + (f", {failed:,} left out" if failed else "")
    details = {"items": len(entries), "failed": failed, "decoded": len(lacking), "pool": pool.name}
    return Outcome(f"{summary}; decoded {len(lacking):,}", {**details, "warning": model.warning})


def _category(model: TrainedModel, item: Item) -> str | None:
    return item.category if item.category in model.shape.categories else None


def _write_shard(pool: Path, results: Mapping[str, Result]) -> None:
    """A receipt like that of a shard of features, which `reelcap status` counts, with the captions in it."""
    captions = {name: own["caption"] for name, own in results.items() if "caption" in own}
    failures = {name: own["failure"] for name, own in results.items() if "failure" in own}
    folder = pool / digest(list(results))
    folder.mkdir(exist_ok=True)
    receipt = {"keys": list(captions), "captions": list(captions.values()), "failures": failures}
    write_json(folder / RECEIPT_FILE, receipt, indent=None)


def _read_shards(pool: Path) -> dict[str, Result]:
    """A damaged shard counts as absent, so its files are captioned again."""
    results: dict[str, Result] = {}
    for receipt in filter(None, map(read_json, sorted(pool.glob(f"*/{RECEIPT_FILE}")))):
        captions = zip(receipt["keys"], receipt["captions"], strict=True)
        results |= {name: {"caption": caption} for name, caption in captions}
        results |= {name: {"failure": cause} for name, cause in receipt["failures"].items()}
    return results


def _caption(
    model: TrainedModel, items: Mapping[str, Item], catalogue: Catalogue, pool: Path, settings: General
) -> dict[str, Result]:
    sources, views = catalogue.sources(), list(dict.fromkeys(model.views.values()))
    jobs = ((name, sources[catalogue.keys[item.id]], views) for name, item in items.items())
    results: dict[str, Result] = {}
    with closing(decode_ahead(jobs, replace(settings, decoder=model.card.decoder))) as ahead:
        waiting = iter(progress(ahead, "Captioning", "file", total=len(items)))
        for _ in range(0, len(items), settings.shard_size):
            shard = {}
            for name, decoded in islice(waiting, settings.shard_size):
                if isinstance(decoded, DecodeError):
                    results[name] = {"failure": str(decoded)}
                    if decoded.transient:  # the machine may be at fault, so the next run tries again
                        continue
                else:
                    inputs = {stream: decoded[view] for stream, view in model.views.items()}
                    video = model.look(inputs, _category(model, items[name]))
                    results[name] = {"caption": model.write(video)["caption"]}
                shard[name] = results[name]
            _write_shard(pool, shard)
    return results
