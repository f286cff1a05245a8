"""SIGKILL in the middle of real work, and two runs at once."""

import time

import numpy as np

from pipeline.features.store import open_store
from tests.commands import start_luigi as start
from tests.tasks.folders import copy_of, newest, read, stages_in


def kill_when(command, has_happened):
    with command:
        while not has_happened():
            assert command.is_running(), command.log
            time.sleep(0.005)


def test_extraction_resumes_from_its_last_shard(tiny_run, tmp_path, luigi, reelcap):
    run = copy_of(tiny_run, tmp_path)
    unbroken = open_store(newest(tiny_run.work, "features/resnet18-pooled-x8-*"))
    cache = run.work / "shards" / read(unbroken.path.parent / "record.json")["details"]["pool"]
    command = [
        "ExtractFeatures",
        "--backbone",
        "resnet18",
        "--frames",
        8,
        *run.flags,
        "--set",
        "shard_size=2",
    ]
    process = start(*command, "--rerun", cwd=tmp_path)
    kill_when(
        process, lambda: (cache / "rerun-token").exists() and len(list(cache.glob("[!.]*/receipt.json"))) > 1
    )
    saved = 2 * len(list(cache.glob("[!.]*/receipt.json")))
    assert (
        "interrupted ExtractFeatures resnet18-pooled-x8" in reelcap("status", "--work-dir", run.work).stdout
    )

    assert f"decoded {30 - saved} " in luigi(*command).stderr
    resumed = open_store(newest(run.work, "features/resnet18-pooled-x8-*"))
    assert all(np.array_equal(resumed[item_id], unbroken[item_id]) for item_id in unbroken.ids)


def test_training_resumes_to_the_result_of_an_unbroken_run(tiny_run, tmp_path, luigi):
    broken, unbroken = copy_of(tiny_run, tmp_path / "a"), copy_of(tiny_run, tmp_path / "b")
    command = ["Train", "--captioner", "sat-hard"]
    longer = ["--set", "epochs=8,patience=8"]
    process = start(*command, *broken.flags, *longer, cwd=tmp_path)
    kill_when(process, lambda: any(broken.work.glob("training/*.partial/epoch-00002.safetensors")))
    assert "resuming after epoch" in luigi(*command, *broken.flags, *longer).stderr

    twin = [*command, *unbroken.flags, *longer]
    with start(*twin, cwd=tmp_path) as first, start(*twin, cwd=tmp_path) as second:
        twins = [first.wait(), second.wait()]
    logs = "".join(done.stderr for done in twins)
    assert [done.returncode for done in twins] == [0, 0], logs
    assert stages_in(logs).count("Train sat-hard-cross-entropy") == 1

    folders = [newest(run.work, "training/sat-hard-*") for run in (broken, unbroken)]
    assert len({(folder / "weights.safetensors").read_bytes() for folder in folders}) == 1
    histories = [
        [line.partition('"seconds"')[0] for line in (folder / "history.jsonl").read_text().splitlines()]
        for folder in folders
    ]
    assert histories[0] == histories[1]
    assert len(histories[0]) == 8
