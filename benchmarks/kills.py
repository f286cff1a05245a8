"""Break the real command at random moments, run it again, and compare what it makes with an unbroken run.

    python benchmarks/kills.py [--faults 100] [--executors local,dask] [--seed 0]

`slurm` may be an executor where sbatch is installed. It needs psutil. The exit status is 1 if a result
differs by a bit, finished work was done again, or a process or a temporary file was left behind.
"""

import argparse
import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from data.demo import generate_demo
from pipeline.features.store import open_store

# Grey pixels stand in for a network's features, so that a command spends its time working, not importing.
SETTINGS = (
    "backbone=grey,frames=4,motion_backbone=none,"
    "width=32,embedding=32,epochs=3,min_steps=20,memory_epochs=1,max_words=8,mix=0.5,averaging=1,"
    "shard_size=4,checkpoint_minutes=0.003,java=false,slurm.cpus=1,slurm.jobs=2"
)
CLIPS = 120
EARLY_FRACTION = 0.15  # of the faults, which come while the command is starting
MEAN_SECONDS = 0.8  # from a command's first saved work to its fault
SIGNALS = {"SIGKILL": signal.SIGKILL, "SIGTERM": signal.SIGTERM, "Ctrl-C": signal.SIGINT}
CHILDREN = {"killed worker": "pipeline.executors.worker", "killed decoder": "pipeline.decoding.worker"}
FILES = {"cut shard": "shards/*/[!.]*/features/c.*", "cut checkpoint": "training/*/epoch-*.safetensors"}


def restore_sigint() -> None:
    """A shell starts its background jobs with SIGINT ignored, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def features_of(work: Path) -> dict[str, object]:
    found: dict[str, object] = {}
    for store in map(open_store, work.glob("features/[!.]*")):
        rows = (item_id.encode() + store[item_id].tobytes() for item_id in sorted(store.ids))
        found[store.path.parent.name] = hashlib.sha256(b"".join(rows)).hexdigest()
    return found


def outputs_of(work: Path) -> dict[str, object]:
    """Digests of each store's features and each model's weights, and the predictions and scores."""
    found = features_of(work) | {"results": json.loads((work / "results.json").read_text())}
    for model in work.glob("models/*"):
        weights = hashlib.sha256((model / "weights.safetensors").read_bytes()).hexdigest()
        found[model.name] = (weights, (work / f"{model.name}.predictions.json").read_text())
    return found


def finished_work(work: Path) -> dict[Path, int]:
    """Each shard and stage that is done, with the time at which it was."""
    times = {}
    for pattern in ("shards/*/[!.]*/receipt.json", "*/[!.]*/record.json"):
        with suppress(FileNotFoundError):
            paths = (path for path in work.glob(pattern) if path.parent.suffix != ".partial")
            times |= {path.parent: path.stat().st_mtime_ns for path in paths}
    return times


def saved_work(work: Path) -> set[Path]:
    with suppress(FileNotFoundError):
        return {*finished_work(work), *work.glob(FILES["cut checkpoint"])}
    return set()


class Campaign:
    def __init__(self, folder: Path, executors: list[str], rng: random.Random) -> None:
        self.folder, self.executors, self.rng = folder, executors, rng
        self.faults: Counter[str] = Counter()
        self.problems: list[str] = []
        self.runs = 0
        generate_demo(folder / "clips", CLIPS)

    def start(self, work: Path, executor: str) -> psutil.Popen:
        command = [Path(sys.executable).with_name("luigi"), "--module", "tasks", "RunAll", "--preset", "demo"]
        command += ["--dataset", self.folder / "clips", "--work-dir", work, "--captioners", "marn"]
        command += ["--set", SETTINGS, "--executor", executor]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "REELCAP_CAMPAIGN": str(self.folder)}
        with (self.folder / "log").open("w") as log:
            return psutil.Popen(
                command, cwd=self.folder, env=environment, stdout=log, stderr=log, preexec_fn=restore_sigint
            )

    def processes(self, containing: str = "") -> list[psutil.Process]:
        """Those that this campaign's commands started, wherever they have been re-parented."""
        return [
            process
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("REELCAP_CAMPAIGN") == str(self.folder)
            and containing in " ".join(process.info["cmdline"] or [])
        ]

    def await_moment(self, driver: psutil.Popen, work: Path) -> None:
        delay, before = self.rng.uniform(0.5, 4), saved_work(work)
        if self.rng.random() > EARLY_FRACTION:
            delay = self.rng.expovariate(1 / MEAN_SECONDS)
            while driver.poll() is None and saved_work(work) <= before:
                time.sleep(0.1)
        time.sleep(delay)

    def inject_fault(self, driver: psutil.Popen, work: Path) -> str:
        """One of the faults that are possible just now."""
        victims = {fault: self.processes(name) for fault, name in CHILDREN.items()}
        victims["scancel"] = [p for p in victims["killed worker"] if "SLURM_JOB_ID" in p.info["environ"]]
        cuttable = [fault for fault, pattern in FILES.items() if any(work.glob(pattern))]
        possible = [
            *SIGNALS,
            "SIGKILL",
            *(fault for fault in victims if victims[fault] for _ in range(2)),
            *cuttable,
        ]
        fault = self.rng.choice(possible)
        with suppress(psutil.NoSuchProcess):
            if fault == "scancel":
                job = self.rng.choice(victims[fault]).info["environ"]["SLURM_JOB_ID"]
                subprocess.run(["scancel", job], check=False)
            elif fault in victims:
                self.rng.choice(victims[fault]).kill()
            else:
                driver.send_signal(SIGNALS.get(fault, signal.SIGKILL))
        return fault

    def await_end(self, driver: psutil.Popen, fault: str) -> None:
        driver.wait(120)
        deadline = time.monotonic() + 30
        while (left := self.processes()) and time.monotonic() < deadline:
            time.sleep(0.1)
        if left:
            self.problems.append(f"after {fault}, these went on: {[p.info['cmdline'] for p in left]}")

    def break_one_run(self, work: Path, executor: str, most: int) -> None:
        kept: dict[Path, int] = {}
        driver, fault = self.start(work, executor), "the start"
        while True:
            if self.faults.total() < most:
                self.await_moment(driver, work)
            if self.faults.total() >= most or driver.poll() is not None:
                break
            fault = self.inject_fault(driver, work)
            self.faults[fault] += 1
            if fault in SIGNALS or fault in FILES:
                self.await_end(driver, fault)
                kept = finished_work(work) | kept
                for file in sorted(work.glob(FILES[fault]))[-1:] if fault in FILES else []:
                    os.truncate(file, file.stat().st_size // 2)
                    if fault == "cut shard":  # it is made again, and so is the store that it is linked into
                        shard = file.parents[1]
                        kept = {
                            path: at
                            for path, at in kept.items()
                            if path != shard and path.parent.name != "features"
                        }
                driver = self.start(work, executor)
        if driver.wait() != 0:
            raise SystemExit(
                f"{executor} did not carry on after {fault}:\n{(self.folder / 'log').read_text()}"
            )
        self.await_end(driver, "the end")
        now = finished_work(work)
        self.problems += [f"{path} was done again" for path, at in kept.items() if now.get(path) != at]
        left = [*work.rglob("*.tmp"), *work.glob("*/*.partial")]
        self.problems += [f"{path} was left behind" for path in left]

    def run(self, faults: int) -> None:
        self.break_one_run(self.folder / "unbroken", "local", 0)
        expected = outputs_of(self.folder / "unbroken")
        while self.faults.total() < faults:
            work, executor = self.folder / "broken", self.executors[self.runs % len(self.executors)]
            self.break_one_run(work, executor, faults)
            found = outputs_of(work)
            self.problems += [
                f"{executor}: {name} differs" for name in expected if found.get(name) != expected[name]
            ]
            self.runs += 1
            print(
                f"{executor}: {self.faults.total()} faults so far, {len(self.problems)} problems",
                flush=True,
            )
            shutil.rmtree(work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--executors", default="local,dask")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        campaign = Campaign(Path(folder), options.executors.split(","), random.Random(options.seed))
        campaign.run(options.faults)
    print(", ".join(f"{count} {fault}" for fault, count in campaign.faults.most_common()))
    print("\n".join(campaign.problems) or f"Nothing was lost in {campaign.runs} runs.")
    sys.exit(bool(campaign.problems))


if __name__ == "__main__":
    main()
