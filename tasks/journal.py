"""Luigi event handlers that write the command log for `reelcap status` and `reelcap clean`."""

import os
from contextlib import suppress
from typing import BinaryIO, cast

import luigi

from pipeline.planning.config import RunConfig
from pipeline.runtime.errors import USER_ERRORS
from pipeline.upkeep.command_log import CommandLogFile
from tasks.base import Command
from tasks.console import plain_message
from tasks.stage import StageTask

# The locks that mark this process's commands as running, by invocation.
_locks: dict[str, BinaryIO | None] = {}


def log_file_of(config: RunConfig) -> CommandLogFile:
    return CommandLogFile.named(config.work_dir, config.log_name, config.invocation)


def log_state(stage: StageTask, state: str, **fields: str) -> None:
    # Locating any other stage's folder may mean hashing files, which is too slow for an event handler.
    with suppress(*USER_ERRORS):
        if state != "left" and (stage.is_located or stage.can_locate()):
            fields["folder"] = stage.folder.relative_to(stage.config.work_dir).as_posix()
    log_file_of(stage.config).write(id=stage.task_id, title=stage.title, state=state, **fields)


@Command.event_handler(luigi.Event.DEPENDENCY_DISCOVERED)
@Command.event_handler(luigi.Event.START)
def begin_log(command: Command, *_: luigi.Task) -> None:
    """Start the log. Only the command's main process does, and it holds the lock for its workers too."""
    if command.main_pid != os.getpid() or command.invocation in _locks:
        return
    _locks[command.invocation] = None
    with suppress(OSError):  # The first stage reports what is wrong with the work folder.
        _locks[command.invocation] = log_file_of(command.config).begin(command.task_family, command.dataset)
    for stage in command.stages():
        log_state(cast(StageTask, stage), "done" if stage.is_done() else "left")


@Command.event_handler(luigi.Event.SUCCESS)
@Command.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def end_log(command: Command) -> None:
    begin_log(command)  # A command with nothing to do has had no earlier event.
    log_file_of(command.config).delete_earlier()
    if lock := _locks.pop(command.invocation, None):
        lock.close()


@StageTask.event_handler(luigi.Event.START)
def log_start(stage: StageTask) -> None:
    log_state(stage, "running")


@StageTask.event_handler(luigi.Event.FAILURE)
def log_failure(stage: StageTask, error: BaseException) -> None:
    log_state(stage, "failed", error=plain_message(error) or repr(error))


@StageTask.event_handler(luigi.Event.SUCCESS)
@StageTask.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def log_success(stage: StageTask) -> None:
    log_state(stage, "done")
