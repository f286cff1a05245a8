"""Publishing a run: its results and models under runs/<name>/, and at the top of the work folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.files import (
    aside,
    file_sizes,
    has_files,
    read_json,
    remove_folder,
    sweep,
    write_json,
    write_text,
)
from pipeline.locks import locked
from pipeline.model_folder import link_tree

RUN_FILE = "run.json"
SUMMARY_FILE = "summary.json"  # of the sweep or the seeds that the run at the top belongs to


@dataclass(frozen=True)
class Run:
    name: str
    description: dict[str, Any]  # the data set, the resolved settings and the outputs that it is made of
    stamp: str  # changes when any of those does
    files: Mapping[str, Path]  # to publish, by name
    models: Mapping[str, Path]
    predictions: Mapping[str, Path]
    on_top: bool = True  # of a sweep's runs, only the last is

    def places(self, work_dir: Path) -> list[Path]:
        return [work_dir / "runs" / self.name, *([work_dir] if self.on_top else [])]


def is_published(run: Run, work_dir: Path) -> bool:
    for folder in run.places(work_dir):
        saved = read_json(folder / RUN_FILE)
        if not (
            saved
            and (saved["name"], saved["stamp"]) == (run.name, run.stamp)
            and has_files(folder, saved["sizes"])
        ):
            return False
    return True


def publish(run: Run, work_dir: Path) -> None:
    with locked(work_dir / "runs" / "publishing"):
        for folder in run.places(work_dir):
            _publish_in(folder, run)


def _publish_in(folder: Path, run: Run) -> None:
    (folder / "models").mkdir(parents=True, exist_ok=True)
    sweep(folder / "models")
    if read_json(folder / SUMMARY_FILE):
        (folder / SUMMARY_FILE).unlink()
    earlier = read_json(folder / RUN_FILE) or {}
    # The run's file says that it is unfinished until the end, and still names what there is to tidy away.
    owned = sorted({*earlier.get("captioners", []), *run.models})
    write_json(folder / RUN_FILE, {"name": run.name, "stamp": "", "captioners": owned})
    for captioner in owned:  # only these: the folder may hold other things of the user's
        remove_folder(folder / "models" / captioner)
        (folder / f"{captioner}.predictions.json").unlink(missing_ok=True)

    sizes: dict[str, int] = {}
    for captioner, model in run.models.items():
        draft = aside(folder / "models" / captioner)
        link_tree(model, draft)
        sizes |= {f"models/{captioner}/{name}": size for name, size in file_sizes(draft).items()}
        draft.rename(folder / "models" / captioner)
    predictions = {f"{captioner}.predictions.json": path for captioner, path in run.predictions.items()}
    for name, source in {**run.files, **predictions}.items():
        write_text(folder / name, source.read_text(encoding="utf-8"))  # a copy, since users edit these
        sizes[name] = (folder / name).stat().st_size
    saved = {
        "name": run.name,
        "stamp": run.stamp,
        "captioners": list(run.models),
        **run.description,
        "sizes": sizes,
    }
    write_json(folder / RUN_FILE, saved)
