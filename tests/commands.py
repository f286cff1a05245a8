"""Runs the installed commands, and other Python scripts, without importing torch again for each.

Every command is a process of its own that runs the real script. It is forked from a server that has imported
the slow libraries, but neither Luigi nor any of reelcap. A test of start-up or imports passes `fresh=True`.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import site
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

BIN = Path(sys.executable).parent
SLOW_IMPORTS = [
    "onnx",
    "onnxscript.function_libs.torch_lib.ops",
    "peft",
    "pytest",  # multiprocessing imports the main script again in each child.
    "textblob.en",
    "timm",
    "torch._dynamo",
    "torch.onnx._internal.exporter._core",
    "torch.utils.tensorboard",
    "torchvision",
    "transformers.models.llama.modeling_llama",
    "transformers.models.smolvlm.modeling_smolvlm",
    "zarr",
]
# Python and these libraries read such variables only once, so a command that changes one cannot be forked.
READ_AT_START = ("PYTHON", "OMP_", "HF_", "HOME", "XDG_", "LANG", "LC_", "TZ", "TMPDIR")

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(SLOW_IMPORTS)
SERVER_ENVIRONMENT = dict(os.environ)


def start_up_variables(environment):
    names = [name for name in environment if name.startswith(READ_AT_START) and name != "PYTHONPATH"]
    return {name: environment[name] for name in names}


class Command:
    """A running Python script. `line` is its path and its arguments, and `env` adds to the environment."""

    def __init__(self, *line, cwd, env=None, fresh=False):
        self.line = [str(word) for word in line]
        environment = os.environ | (env or {})
        fresh = fresh or start_up_variables(environment) != start_up_variables(SERVER_ENVIRONMENT)
        self._outputs = [tempfile.NamedTemporaryFile("r") for _ in range(2)]  # noqa: SIM115
        paths = [file.name for file in self._outputs]
        self._process = SERVER.Process(target=_run, args=(self.line, cwd, environment, paths, fresh))
        with mock.patch.dict(os.environ, SERVER_ENVIRONMENT, clear=True):  # The first one starts the server.
            self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        for file in self._outputs:
            file.close()

    def is_running(self):
        return self._process.is_alive()

    @property
    def log(self):
        """What the command has written to standard error so far."""
        return Path(self._outputs[1].name).read_text()

    def kill(self):
        self._process.kill()
        self._process.join()

    def wait(self, timeout=None):
        """Wait for the command to end, and return its status and output as `subprocess.run` does."""
        self._process.join(timeout)
        assert not self.is_running(), self.log
        stdout = Path(self._outputs[0].name).read_text()
        return subprocess.CompletedProcess(self.line, self._process.exitcode, stdout, self.log)


def run_script(*line, **options):
    with Command(*line, **options) as command:
        return command.wait()


def start_luigi(*arguments, **options):
    return Command(BIN / "luigi", "--module", "tasks", *arguments, **options)


def _run(line, cwd, environment, output_paths, fresh):
    """Turn this child of the server into what `python SCRIPT ARGUMENTS...` would be."""
    gc.freeze()  # A collection would otherwise visit, and so copy, every object of the server.
    for descriptor, path in enumerate(output_paths, 1):
        with Path(path).open("ab") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore Ctrl-C.
    if fresh:
        os.execve(sys.executable, [sys.executable, *line], environment)

    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method(None, force=True)
    python_path = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:0] = [str(Path(line[0]).resolve().parent), *python_path]
    sys.modules.pop("sitecustomize", None)
    site.execsitecustomize()
    sys.argv = line
    try:
        runpy.run_path(line[0], run_name="__main__")
    except (Exception, KeyboardInterrupt):  # Python would pass it to the hook, and multiprocessing does not.
        sys.excepthook(*sys.exc_info())
        sys.exit(1)
