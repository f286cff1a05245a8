import csv
import fcntl
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from data.demo import draw_scene, generate_demo
from tests.commands import BIN, run_script
from tests.slurm import is_installed, running_slurm

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

PAPERS = ["cam-rnn", "marn", "saat", "picknet", "sat-soft", "sat-hard"]  # what a run trains unasked
TINY = (
    "frame_size=64,clip_size=32,clip_frames=4,saat.detector_size=64,picknet.frames=8,width=32,embedding=32,"
    "epochs=2,min_steps=10,learning_rate=0.01,memory_epochs=1,picker_epochs=1,adaptation_epochs=1,"
    "max_words=8,shard_size=8,java=false"
)
COMMAND_TESTS = Path(__file__).parent / "tasks"
# These start processes or read large data, and so does every fixture that uses one, such as `tiny_run`.
SLOW_FIXTURES = {
    "luigi",
    "reelcap",
    "slurm",
    "real_data",
    "pyav",
    "decoder_name",
    "fake_java",
    "java_scorer",
    "ffmpeg",
}


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    """`make quick` leaves out slow tests: those of the commands, of SLOW_FIXTURES, or marked by hand."""
    for item in items:
        if item.path.is_relative_to(COMMAND_TESTS) or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """A temporary folder that all of xdist's workers see."""
    folder = tmp_path_factory.getbasetemp()
    return folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder


@pytest.fixture(scope="session")
def made_once(shared_folder):
    """Have one of xdist's workers fill a shared folder, while any other that needs it waits."""

    def folder_of(name, make):
        folder, done = shared_folder / name, shared_folder / f"{name}.done"
        with (shared_folder / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                done.touch()
        return folder

    return folder_of


@pytest.fixture(scope="session", autouse=True)
def temporary_user_cache(tmp_path_factory, shared_folder):
    """The rates and exports of tiny runs must not stay on this machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REELCAP_RATES", str(tmp_path_factory.mktemp("rates")))
        patch.setenv("REELCAP_SERVERS", str(tmp_path_factory.mktemp("servers")))
        patch.setenv("REELCAP_ENGINES", str(shared_folder / "engines"))
        patch.setenv("REELCAP_WHISPER", str(shared_folder / "whisper"))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which are no part of this repository."""
    if not os.environ.get("REELCAP_TEST_DATA"):
        pytest.skip("REELCAP_TEST_DATA is not set")
    return Path(os.environ["REELCAP_TEST_DATA"])


def command(program, default_folder):
    def run(*arguments, cwd=default_folder, check=True, **options):
        done = run_script(BIN / program[0], *program[1:], *arguments, cwd=cwd, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == 0 or not check, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def luigi(tmp_path_factory):
    """The real command, in a folder with no luigi.cfg."""
    return command(["luigi", "--module", "tasks"], tmp_path_factory.mktemp("elsewhere"))


@pytest.fixture(scope="session")
def reelcap(tmp_path_factory):
    return command(["reelcap"], tmp_path_factory.mktemp("elsewhere"))


@dataclass(frozen=True)
class TinyRun:
    dataset: Path
    work: Path

    @property
    def flags(self):
        return self.flags_for(self.work)

    def flags_for(self, work, dataset=None):
        return ["--dataset", dataset or self.dataset, "--work-dir", work, "--preset", "demo", "--set", TINY]


def write_tiny_dataset(folder):
    generate_demo(folder, 30)
    table = folder / "captions.csv"
    header, *rows = csv.reader(table.read_text().splitlines())
    rows = [[*row, draw_scene(int(row[0].removeprefix("clip"))).action] for row in rows]
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([[*header, "category"], *rows])


@pytest.fixture(scope="session")
def tiny_run(luigi, shared_folder, made_once):
    """One whole run of every captioner on 30 clips with categories. Tests copy it to change anything.

    REELCAP_TINY_RUN names a folder to keep it in from one pytest to the next.
    """
    folder = Path(os.environ.get("REELCAP_TINY_RUN") or shared_folder / "tiny")
    run = TinyRun(folder / "dataset", folder / "work")

    def make(_):
        if not (run.dataset / "captions.csv").exists():
            write_tiny_dataset(run.dataset)
        luigi("RunAll", *run.flags, fresh=True)

    made_once("tiny", make)
    return run


@pytest.fixture(scope="session")
def tiny_vlm(made_once):
    from tests.tiny_vlm import write_checkpoint

    return made_once("tiny-vlm", write_checkpoint)


@pytest.fixture(scope="session")
def ffmpeg():
    """Runs FFmpeg's program, and returns its output."""
    if not shutil.which("ffmpeg"):
        pytest.skip("FFmpeg is not installed")

    def run(*arguments):
        command = ["ffmpeg", "-v", "error", "-nostdin", *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout

    return run


@pytest.fixture(scope="session")
def slurm():
    if not is_installed():
        pytest.skip("Slurm is not installed (Debian: slurmctld slurmd slurm-client munge)")
    with running_slurm():
        yield
