"""Does reelcap work on this GPU, and how fast? Prints one table, which can be pasted into a bug report.

    make gpu-check [BIN=FOLDER]      # or, from the checkout: python -m benchmarks.gpu_check [--keep FOLDER]

It runs the CUDA tests, the real commands on generated clips, and the benchmarks. Weights are random, so
nothing is downloaded, and Java is not used. It needs the dependencies of reelcap and of its tests; reelcap
itself need not be installed.
"""

import argparse
import configparser
import importlib.metadata
import json
import math
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from xml.etree import ElementTree

import torch

from benchmarks import gpu_rates
from data.demo import generate_demo
from models.captioners.registry import CAPTIONERS
from pipeline.evaluation.tables import format_table
from pipeline.runtime.devices import fault_of
from pipeline.runtime.processes import child_environment, cores
from tests import tiny_siglip, tiny_vlm

ROOT = Path(__file__).resolve().parents[1]
DEVICE = "cuda"
CLIPS, INDEXED_CLIPS = 160, 8
COMMAND_SECONDS = 600  # A command that takes longer is assumed to hang.
RANDOM = ",".join(f"weights.{name}=random" for name in ("siglip-base", "xclip-base", "detr"))
# Each preset's own networks and sizes, trained only briefly.
BRIEF = (
    f"{RANDOM},java=false,device={DEVICE},epochs=1,min_steps=20,self_critical_epochs=1,marn.memory_epochs=1,"
    "picknet.picker_epochs=1,picknet.adaptation_epochs=1"
)
REELCAP = "import sys; from tasks.commands import main; sys.exit(main())"

Findings = Iterator[tuple[str, str]]  # Each finding is what was checked or measured, and its result.


class Failure(Exception):
    pass


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


def reelcap_version() -> str:
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    return setup["metadata"]["version"]


def describe_machine() -> Findings:
    card = torch.cuda.get_device_properties()
    driver = "unknown"
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        driver = subprocess.run(query, capture_output=True, text=True).stdout.partition("\n")[0]
    yield (
        "GPU",
        f"{card.name}, {card.total_memory / 2**30:.0f} GiB, sm_{card.major}{card.minor}, driver {driver}",
    )
    yield (
        "Host",
        f"{platform.system()} {platform.machine()}, {cores()} cores, {torch.cuda.device_count()} GPU(s)",
    )
    libraries = f"torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    yield "Software", f"reelcap {reelcap_version()}, Python {platform.python_version()}, {libraries}"


class Checks:
    def __init__(self, folder: Path) -> None:
        self.folder, self.dataset = folder, folder / "dataset"
        self.environment = os.environ | child_environment() | {"HF_HUB_OFFLINE": "1"}
        if not any(importlib.metadata.distributions(name="reelcap")):  # A run records reelcap's version.
            (folder / "site/reelcap.dist-info").mkdir(parents=True)
            metadata = f"Metadata-Version: 2.1\nName: reelcap\nVersion: {reelcap_version()}\n"
            (folder / "site/reelcap.dist-info/METADATA").write_text(metadata)
            self.environment["PYTHONPATH"] += f"{os.pathsep}{folder / 'site'}"
        generate_demo(self.dataset, CLIPS)
        # Fused attention kernels need a head width that is a multiple of 8.
        checkpoint = tiny_vlm.write_checkpoint(folder / "tiny-vlm", head_width=16)
        siglip = tiny_siglip.write_checkpoint(folder / "random-siglip", full_size=True)
        self.vlm_settings = f"vlm.model={checkpoint},vlm.max_tokens=8,weights.siglip-base={siglip}"

    def start(self, name: str, *arguments: object, **variables: str) -> subprocess.Popen[bytes]:
        """Start Python in a folder with no luigi.cfg, and send all its output to a log."""
        with (self.folder / f"{name}.log").open("wb") as log:
            command = [sys.executable, *map(str, arguments)]
            return subprocess.Popen(
                command, cwd=self.folder, env=self.environment | variables, stdout=log, stderr=log
            )

    def run(self, name: str, *arguments: object, **variables: str) -> str:
        with self.start(name, *arguments, **variables) as process:
            try:
                process.wait(COMMAND_SECONDS)
            finally:
                process.kill()
        log = (self.folder / f"{name}.log").read_text(errors="replace")
        if process.returncode:
            print(log[-6000:], file=sys.stderr)
            last = log.strip().rpartition("\n")[2]
            raise Failure(f"status {process.returncode}: {last}")
        return log

    def reelcap_json(self, name: str, *arguments: object) -> list[dict]:
        """Run reelcap with --json, and return the objects that it prints."""
        log = self.run(name, "-c", REELCAP, *arguments, "--json")
        return [json.loads(line) for line in log.splitlines() if line.startswith("{")]

    def luigi(self, stage: str, preset: str, settings: str = "") -> list[object]:
        places = ["--dataset", self.dataset, "--work-dir", self.folder / preset]
        flags = ["--preset", preset, "--set", f"{BRIEF},{settings}"]
        return ["-m", "luigi", "--module", "tasks", stage, *places, *flags]

    def tests(self) -> Findings:
        files = [
            path for path in sorted(ROOT.glob("tests/**/test_*.py")) if 'needs CUDA")' in path.read_text()
        ]
        report, workers = self.folder / "tests.xml", min(6, cores())
        options = ["-k", "on_cuda", "--numprocesses", workers, "--tb=short", "-p", "no:cacheprovider"]
        options += [f"--junitxml={report}", "-o", "junit_family=legacy"]  # It keeps recorded properties.
        log = self.run("tests", "-m", "pytest", *options, *files, OMP_NUM_THREADS=str(cores() // workers))
        counts = re.findall(r"\d+ (?:passed|skipped)", log.strip().rpartition("\n")[2])
        require("needs CUDA" not in log, "the tests found no GPU")
        yield "CUDA tests", ", ".join(counts)
        cosines = defaultdict(list)
        for entry in ElementTree.parse(report).iter("property"):
            cosines[entry.attrib["name"].split()[-1]].append(float(entry.attrib["value"]))
        least = ", ".join(f"{min(values):.5f} in {precision}" for precision, values in cosines.items())
        yield "Least cosine of a backbone's features with the CPU's", least

    def run_all(self, preset: str, captioners: list[str], settings: str = "") -> Findings:
        started = time.monotonic()
        log = self.run(preset, *self.luigi("RunAll", preset, settings), "--captioners", ",".join(captioners))
        scored = json.loads((self.folder / preset / "results.json").read_text())["captioners"]
        require(set(captioners) <= set(scored), f"only {', '.join(scored)} were scored")
        seconds = time.monotonic() - started
        yield f"RunAll --preset {preset}, {CLIPS} clips", f"{', '.join(captioners)} in {seconds:.0f} s"
        if waiting := re.search(r"waiting .* for the disk.*", log):
            yield "  its extraction", waiting[0]

    def gpu_preset(self) -> Findings:
        return self.run_all("gpu", [name for name in CAPTIONERS if name not in ("best", "vlm", "server")])

    def best_preset(self) -> Findings:
        return self.run_all("best", ["best"], "grounding=false")

    def finetune_preset(self) -> Findings:
        return self.run_all("finetune", ["vlm"], self.vlm_settings)

    def vlm_captioning(self) -> Findings:
        files = [str(clip) for clip in sorted(self.dataset.glob("clips/*.mp4"))[:INDEXED_CLIPS]]
        fine_tuned = ["--model", self.folder / "finetune/models/vlm"]
        for name, flags in (("pretrained", ["--set", self.vlm_settings]), ("fine-tuned", fine_tuned)):
            entries = self.reelcap_json(f"caption-{name}", "caption", *files, *flags, "--device", DEVICE)
            require([e["file"] for e in entries if e["caption"]] == files, "a file has no caption")
            yield f"reelcap caption, {name} vlm", f"{len(entries)} files"

    def indexing(self) -> Findings:
        (footage := self.folder / "footage").mkdir()
        for clip in sorted(self.dataset.glob("clips/*.mp4"))[:INDEXED_CLIPS]:
            shutil.copy(clip, footage)
        settings = f"device={DEVICE},{self.vlm_settings}"
        self.run("index", "-c", REELCAP, "index", footage, "--work-dir", "index", "--set", settings)
        hits = self.reelcap_json("search", "search", "a man", "--work-dir", "index", "--top", 1000)
        require(len({hit["file"] for hit in hits}) == INDEXED_CLIPS, "a file is missing from the index")
        require(all(hit["caption"] for hit in hits), "a shot has no caption")
        require(all(math.isfinite(hit["score"]) for hit in hits), "a score is not finite")
        yield "reelcap index and search", f"{len(hits)} captioned shots of {INDEXED_CLIPS} files"

    def captioning(self) -> Findings:
        for preset, name in (("gpu", "marn"), ("best", "best")):
            work = self.folder / preset
            predicted = json.loads((work / f"{name}.predictions.json").read_text())
            expected = {f"{self.dataset}/clips/{e['image_id']}.mp4": e["caption"] for e in predicted}
            flags = ["--model", work / "models" / name, "--device", DEVICE]
            entries = self.reelcap_json(f"caption-{name}", "caption", *expected, *flags)
            require([e["file"] for e in entries if e["caption"]] == list(expected), "a file has no caption")
            # Batches have other shapes than in Predict, so sums round differently and a near tie may flip.
            alike = sum(entry["caption"] == expected[entry["file"]] for entry in entries)
            require(2 * alike > len(entries), f"only {alike} of {name}'s captions are as Predict wrote them")
            yield f"reelcap caption, {name}", f"{len(entries)} files, {alike} as Predict wrote them"

    def resuming(self) -> Findings:
        longer = "seed=2,min_steps=150,self_critical_epochs=0,checkpoint_minutes=0.01"
        command = [*self.luigi("Train", "gpu", longer), "--captioner", "sat-hard"]
        with self.start("killed", *command) as process:
            deadline = time.monotonic() + COMMAND_SECONDS
            checkpoints = "gpu/training/*/epoch-00000_*.safetensors"
            while (
                process.poll() is None
                and time.monotonic() < deadline
                and not any(self.folder.glob(checkpoints))
            ):
                time.sleep(0.05)
            process.kill()
        resumed = re.search(r"resuming after batch \d+", self.run("resumed", *command))
        require(resumed, "training did not resume from a checkpoint")
        yield "Train, killed in mid-epoch and run again", resumed[0]


def check_gpu(folder: Path) -> bool:
    started, checks = time.monotonic(), Checks(folder)
    steps: dict[str, Callable[[], Findings]] = {
        "This machine": describe_machine,
        "CUDA tests": checks.tests,
        "RunAll --preset gpu": checks.gpu_preset,
        "RunAll --preset best": checks.best_preset,
        "RunAll --preset finetune": checks.finetune_preset,
        "reelcap caption": checks.captioning,
        "reelcap caption, vlm": checks.vlm_captioning,
        "reelcap index": checks.indexing,
        "Resuming": checks.resuming,
        "Extraction's speed": gpu_rates.extraction,
        "Training's speed": gpu_rates.training,
    }
    rows = []
    for title, step in steps.items():
        print(f"{time.monotonic() - started:4.0f} s  {title}", file=sys.stderr, flush=True)
        try:
            for subject, result in step():
                rows.append((subject, "ok", result))
        except Exception as error:  # Every failure belongs in the table.
            cause = str(error).strip().partition("\n")[0]
            rows.append(
                (title, "FAILED", cause if isinstance(error, Failure) else f"{type(error).__name__}: {cause}")
            )
    passed = all(state == "ok" for _, state, _ in rows)
    rows.append(("All", "ok" if passed else "FAILED", f"{time.monotonic() - started:.0f} s"))
    print(format_table([("Check", "State", "Found"), *rows], text_columns=3))
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="a new folder, for the logs and work folders"
    )
    keep = parser.parse_args().keep
    if fault := fault_of("cuda"):
        sys.exit(f"Nothing was checked, since torch {torch.__version__} has no GPU to use here: {fault}.")
    if keep and keep.exists():
        sys.exit(f"{keep} exists already. Name a new folder.")
    with nullcontext(keep) if keep else tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        sys.exit(0 if check_gpu(Path(folder).absolute()) else 1)


if __name__ == "__main__":
    main()
