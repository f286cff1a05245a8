"""Loading plug-ins, and the digest of their source."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from models import plugins
from models.captioners.registry import spec_class
from models.errors import ModelError
from pipeline.runtime.errors import PipelineError
from pipeline.settings.plugins import find_format, short_name, short_names, with_short_names
from pipeline.settings.resolve import resolve

EXAMPLE = (Path(__file__).parents[2] / "examples/my_module.py").read_text()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty current folder, and a process that forgets what was imported from it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(plugins, "_loaded", {})
    monkeypatch.setattr(plugins, "_imported_sources", {})
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def test_the_digest_covers_what_a_module_imports_from_its_folder_and_no_more(folder):
    files = {
        "mine": "import helper\nclass Mine: network = 'lazy:Net'\n",
        "helper": "",
        "lazy": "",
        "other": "",
    }
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    digests = [plugins.load("captioner", "mine:Mine").source]
    for name in ("other", "helper", "lazy"):
        (folder / f"{name}.py").write_text("SIZE = 2\n")
        digests.append(plugins.load("captioner", "mine:Mine").source)
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3
    assert sys.modules["mine"].helper.SIZE == 2
    (folder / "helper.py").write_bytes(b"SIZE = 2\r\n")
    assert plugins.load("captioner", "mine:Mine").source == digests[-1]


def test_a_worker_refuses_other_source_than_the_driver_has(folder):
    (folder / "mine.py").write_text("class Mine: pass\n")
    plugin = plugins.load("captioner", "mine:Mine")
    plugins.load_again([plugin])
    with pytest.raises(ModelError, match="edited after the command began"):
        plugins.load_again([replace(plugin, source="other")])


@pytest.mark.parametrize(
    ("source", "typed", "message"),
    [
        (EXAMPLE, "mine.py:MyCaptioner", "cannot be imported|no source file"),
        (EXAMPLE, "./mine:MyCaptioner", "with no path"),
        (EXAMPLE, "absent:MyCaptioner", "no source file of the module 'absent'"),
        (EXAMPLE, "mine:Typo", "has no 'Typo'"),
        (EXAMPLE, "mine:Tensor", "is not a captioner"),
        ("\nimport absent", "mine:MyCaptioner", r"mine.py, line 2: ModuleNotFoundError"),
        ("def (", "mine:MyCaptioner", "SyntaxError"),
        (EXAMPLE.replace('"my-captioner"', '"marn"'), "mine:MyCaptioner", "'marn', which is taken"),
        (EXAMPLE.replace('"my-captioner"', '"slurm"'), "mine:MyCaptioner", "'slurm', which is taken"),
        (EXAMPLE.replace('"my-captioner"', '"../up"'), "mine:MyCaptioner", "cannot be named"),
        (EXAMPLE.replace("@dataclass(frozen=True, kw_only=True)", ""), "mine:MyCaptioner", "not a dataclass"),
        (EXAMPLE.replace("temperature: float", "temperature: list"), "mine:MyCaptioner", "must be a bool"),
    ],
    ids=lambda value: value[:20] if ":" in value[:20] else "",
)
def test_a_mistake_is_named(folder, source, typed, message):
    (folder / "mine.py").write_text(source)
    with pytest.raises(ModelError, match=message):
        spec_class(short_name("captioner", typed))


def test_two_cannot_share_a_name(folder):
    for name in ("one", "two"):
        (folder / f"{name}.py").write_text(EXAMPLE)
    assert short_names("captioner", "one:MyCaptioner,marn,one:MyCaptioner") == [
        "my-captioner",
        "marn",
        "my-captioner",
    ]
    with pytest.raises(PipelineError, match="both named 'my-captioner'"):
        short_names("captioner", "one:MyCaptioner,two:MyCaptioner")


def test_a_default_that_it_declares_beats_a_preset_but_not_the_user(folder):
    source = EXAMPLE.replace("    temperature:", "    epochs: int = 50\n    temperature:")
    (folder / "mine.py").write_text(f"from __future__ import annotations\n{source}")
    typed = with_short_names({"of": "mine:MyCaptioner+marn", "temperature": "2"})
    assert typed["of"] == "my-captioner+marn"
    spec = resolve({"--set": typed}, {"epochs": 2, "width": 8}).captioners["my-captioner"]
    assert (spec.epochs, spec.width, spec.temperature) == (50, 8, 2.0)
    assert resolve({"--set": {"epochs": "3"}}, {"epochs": 2}).captioners["my-captioner"].epochs == 3


def test_a_format_is_one_of_ours_or_a_format_object(folder):
    (folder / "mine.py").write_text("class Mine: pass\n")
    assert find_format("coco")[0].name == "coco"
    with pytest.raises(PipelineError, match="Did you mean 'coco'"):
        find_format("cocoa")
    with pytest.raises(PipelineError, match="is not a data format"):
        find_format("mine:Mine")
