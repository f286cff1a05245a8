"""Setting up Luigi and logging: a local scheduler, one line per stage, and errors without tracebacks."""

import errno
import logging
import shlex
import sys
from collections.abc import Sequence
from types import TracebackType

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.task_register import TaskClassNotFoundException
from tqdm import tqdm

from models.errors import FLAGS_MARK, suggest
from pipeline.runtime.errors import USER_ERRORS
from tasks.help import replace_luigis_help
from tasks.signals import Terminated

LUIGI_DEFAULTS = {
    "core": {"no_lock": "true", "log_level": "WARNING"},  # Outputs have locks of their own.
    # Each task finds its own inputs. Luigi's check would fail while another command publishes its run.
    "worker": {"no_install_shutdown_handler": "true", "check_unfulfilled_deps": "false"},
    # Luigi's own default is to exit with 0 after each of these, and a cluster's next job would then start.
    "retcode": {
        "task_failed": "1",
        "missing_data": "1",
        "already_running": "1",
        "scheduling_error": "1",
        "not_run": "1",
        "unhandled_exception": "2",
    },
}
DISK_ERRORS = (
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG),  # space
    *(errno.EROFS, errno.EACCES, errno.EPERM),  # permissions
    *(errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENOTEMPTY, errno.ELOOP, errno.ENAMETOOLONG),  # paths
    *(errno.EIO, errno.ESTALE),  # The device or the mount.
)


def plain_message(error: BaseException | None) -> str | None:
    """Return the message for an error that the user can fix, or None for any other."""
    if isinstance(error, USER_ERRORS):
        return TERMINAL.completed(str(error))
    if isinstance(error, OSError) and error.errno in DISK_ERRORS:
        return f"Cannot use {error.filename or 'the disk'}: {error.strerror}. Fix that and run again."
    # torch has no exception class for running out of CPU memory.
    if isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
    ):
        return (
            "This machine has too little memory for these settings. Lower the frames, their size, the "
            "widths, batch_size or shard_size."
        )
    return None


class Terminal(logging.Handler):
    """A log handler that writes above the progress bars and shows each warning only once."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()
        self.flags: Sequence[str] = ()  # The flags of the run that the messages are about.

    def completed(self, message: str) -> str:
        """Put the run's flags into the commands that a message names, so that they can be pasted."""
        return message.replace(FLAGS_MARK, shlex.join(self.flags)) if self.flags else message

    def emit(self, record: logging.LogRecord) -> None:
        line = self.completed(record.getMessage())
        if record.levelno >= logging.WARNING:
            if line in self.warned:
                return
            self.warned.add(line)
            line = f"{record.levelname.capitalize()}: {line}"
        tqdm.write(line, file=sys.stderr)


TERMINAL = Terminal()


def _without_traceback(record: logging.LogRecord) -> bool:
    message = plain_message(record.exc_info[1]) if record.exc_info else None
    if message:
        logging.getLogger("reelcap").error("%s", message)
    return not message


def set_up_logging() -> None:
    for name in ("reelcap", "data", "models", "pipeline"):
        logger = logging.getLogger(name)
        if not logger.handlers:
            logger.setLevel(logging.INFO)
            logger.addHandler(TERMINAL)
            logger.propagate = False


def set_default_workers(count: int) -> None:
    """Set the default of --workers, which Luigi reads after making the task. The flag and luigi.cfg win."""
    config = luigi.configuration.get_config()
    if CmdlineParser.get_instance() and not config.has_option("core", "workers"):
        config.set("core", "workers", str(max(1, count)))


def set_up_luigi(stages: Sequence[str]) -> None:
    config = luigi.configuration.get_config()
    defaults = {section: dict(options) for section, options in LUIGI_DEFAULTS.items()}
    names_scheduler = any(argument.startswith("--scheduler-") for argument in sys.argv) or any(
        config.has_option("core", f"{prefix}scheduler{mark}{part}")
        for prefix, mark in (("", "_"), ("default-", "-"), ("default_", "_"))
        for part in ("host", "port", "url")
    )
    if not names_scheduler:
        defaults["core"]["local_scheduler"] = "true"
    for section, options in defaults.items():
        for option, value in options.items():
            if not config.has_option(section, option):
                config.set(section, option, value)

    set_up_logging()
    replace_luigis_help(stages)
    logging.getLogger("luigi-interface").addFilter(_without_traceback)
    previous_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        # Luigi looks the task's name up, and Ctrl-C arrives, outside its own handling of errors.
        if isinstance(error, TaskClassNotFoundException):
            name = str(error).removeprefix("No task ").partition(".")[0]
            print(f"Error: There is no stage '{name}'. {suggest(name, stages)}", file=sys.stderr)
        elif isinstance(error, KeyboardInterrupt):
            cause = "Stopped by SIGTERM" if isinstance(error, Terminated) else "Interrupted"
            print(f"{cause}. Run the same command to resume.", file=sys.stderr)
        else:
            previous_hook(kind, error, trace)

    sys.excepthook = hook
