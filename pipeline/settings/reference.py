"""Every setting with its default and meaning, in the form of a luigi.cfg."""

from dataclasses import Field, fields
from typing import Any

from models.captioners.registry import CAPTIONERS
from models.captioners.spec import ClipSettings, FrameSettings, Spec
from pipeline.settings.cluster import KINDS, Cluster, Dask, SlurmJob
from pipeline.settings.general import General
from pipeline.settings.index import IndexSettings
from pipeline.settings.values import format_value

INTRODUCTION = """\
# reelcap's settings and their defaults; `reelcap list settings` prints this file.
# A preset goes over the defaults, this file over the preset, and --set over this file.
# Luigi reads luigi.cfg from the folder that you run in. To change a setting, take away its semicolon.
"""
PATHS = """
[weights]
# A file, a URL or a Hugging Face name in place of a backbone's own weights; or random.
; resnext101-3d = checkpoints/resnext-101-kinetics.pth

[features]
# Features that you have, in place of running a backbone: a folder of .npy files, or an HDF5 file.
; resnet101 = features/resnet101.h5
; faster-rcnn = features/regions.h5
; faster-rcnn.boxes = features/boxes.h5
"""
BY_KIND = f"\n## Each may also be set for one kind of job ({', '.join(KINDS)}), as in train.time.\n"


def _entry(field: Field[Any]) -> str:
    return f"# {field.metadata['doc']}\n" + f"; {field.name} = {format_value(field.default)}".rstrip() + "\n"


def settings_reference() -> str:
    shared = [*fields(FrameSettings), *fields(ClipSettings), *Spec.settings()]
    parts = [INTRODUCTION, "\n[reelcap]\n", *map(_entry, fields(General))]
    parts += ["\n## For the index, and for stages that run on shots.\n", *map(_entry, fields(IndexSettings))]
    parts += ["\n## For every captioner that has them. Each may also stand in one captioner's section.\n"]
    parts += [*map(_entry, shared), PATHS]
    common = {(field.name, field.default) for field in shared}
    for name, spec in CAPTIONERS.items():
        parts += [f"\n[{name}]\n", *(_entry(f) for f in spec.settings() if (f.name, f.default) not in common)]
    parts += ["\n[dask]\n", *map(_entry, fields(Dask)), "\n[slurm]\n"]
    parts += [*(_entry(field) for field in fields(Cluster) if field.metadata), BY_KIND]
    return "".join([*parts, *map(_entry, fields(SlurmJob))])
