"""Which process probes a machine's only GPU. The probe leaves a CUDA context in that process."""

from contextlib import nullcontext

import pytest

from pipeline.executors import gpus
from pipeline.executors.config import ExecutorConfig
from pipeline.settings.resolve import resolve


@pytest.mark.parametrize(
    ("executor", "processes", "many", "in_child"),
    [
        ("local", 0, True, False),
        ("local", 1, True, False),
        ("local", 3, False, False),
        ("local", 3, True, True),
        ("dask", 0, True, True),
        ("dask", 0, False, True),
    ],
)
def test_a_process_that_only_hands_out_work_probes_in_a_child(
    executor, processes, many, in_child, tmp_path, monkeypatch
):
    probes = []
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr(gpus, "failing_gpus", lambda *arguments: probes.append(arguments) or [])
    monkeypatch.setattr(gpus, "lock_file", lambda gpu: tmp_path / f"{gpu}.lock")
    monkeypatch.setattr("pipeline.executors.processes.LocalWorkers", lambda *_: nullcontext("workers"))
    settings = resolve({"test": {"processes": processes}})
    config = ExecutorConfig(executor, settings.general, settings.cluster, tmp_path)
    with config.open("extract", many) as opened:
        assert (opened == "workers") == in_child
    assert probes == [((0,), in_child)]
