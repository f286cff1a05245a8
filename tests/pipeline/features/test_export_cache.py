import os
import shutil
import time

import pytest

from pipeline.features import export_cache
from pipeline.features.export_cache import CachedExport
from pipeline.storage.locks import locked
from pipeline.storage.outputs import RECORD_FILE, Outcome
from pipeline.upkeep.cleaning import find_unused, remove


@pytest.fixture(autouse=True)
def exports(tmp_path, monkeypatch):
    monkeypatch.setenv("REELCAP_ENGINES", str(tmp_path / "exports"))
    return tmp_path / "exports"


def write(folder):
    (folder / "network.onnx").write_text("a network")
    return Outcome("written", {"cosine": 1.0})


def used(label, days_ago=0):
    with CachedExport(label, {}).opened(write) as (folder, _):
        if days_ago:
            os.utime(folder / RECORD_FILE, (time.time() - days_ago * 24 * 3600,) * 2)
        return folder


def test_clean_removes_the_exports_of_other_versions_and_those_long_unused(exports, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(export_cache, "version", lambda library: "0.1")
        used("of-other-versions")
    users_copy = shutil.copytree(used("unused", days_ago=31), exports / "my-copy")
    used("used-again", days_ago=31)
    kept = {used("recent", days_ago=29), used("used-again"), users_copy, busy := used("busy", days_ago=31)}
    (work := tmp_path / "work" / "corpus").mkdir(parents=True)

    with locked(busy):
        remove(work.parent, find_unused(work.parent))
    assert set(exports.glob("[!.]*")) == kept
    assert all((folder / "network.onnx").exists() for folder in kept)


def test_what_was_loaded_ahead_serves_one_load_and_damage_is_never_loaded():
    export, texts = CachedExport("ahead", {}), []

    def read(folder, details):
        texts.append((folder / "network.onnx").read_text())
        return len(texts)

    export.load_ahead(read)
    assert not texts and not export.exists()
    used("ahead")
    export.load_ahead(read)
    assert [export.load(write, read, "") for _ in range(2)] == [1, 2]
    (export.folder / "network.onnx").write_text("a NETWORK")
    export.load_ahead(read)
    assert export.load(write, read, "") == 3 and set(texts) == {"a network"}
