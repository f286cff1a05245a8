"""Luigi's events, written into the work folder for `reelcap status` and `reelcap clean`."""

from contextlib import suppress

import luigi

from pipeline.files import digest
from pipeline.upkeep.journal import Journal
from tasks.base import Stage, Task
from tasks.console import plain_message

_open: dict[str, Journal] = {}  # by invocation

# A command replaces the last one that differs from it in no more than these.
CHANGEABLE = ("set", "preset", "rerun", "media_dir", "work_dir", "sweep", "seeds", "init_from", "run_name")


def note(stage: Task, state: str, **more: str) -> None:
    if isinstance(stage, Stage) and (journal := _open.get(stage.invocation)):
        if state != "left":
            more["folder"] = stage.folder.relative_to(stage.plan.work_dir).as_posix()
        journal.write(id=stage.task_id, title=stage.title, state=state, **more)


@Task.event_handler(luigi.Event.DEPENDENCY_DISCOVERED)
@Task.event_handler(luigi.Event.START)
def begin(task: Task, *_: Task) -> None:
    if not task.is_command or task.invocation in _open:
        return
    parameters = {name: value for name, value in task.to_str_params(True).items() if name not in CHANGEABLE}
    kind = f"{task.task_family}-{digest(parameters)}"
    with suppress(OSError):  # the first stage says what is wrong with the folder
        _open[task.invocation] = Journal(
            task.plan.work_dir, kind, task.invocation, task.task_family, task.dataset
        )
    for stage in task.stages():
        note(stage, "done" if stage.complete() else "left")


@Task.event_handler(luigi.Event.START)
def started(task: Task) -> None:
    note(task, "running")


@Task.event_handler(luigi.Event.FAILURE)
def failed(task: Task, error: BaseException) -> None:
    note(task, "failed", error=plain_message(error) or repr(error))


@Task.event_handler(luigi.Event.SUCCESS)
@Task.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def done(task: Task) -> None:
    begin(task)  # a command with nothing to do has had no earlier event
    note(task, "done")
    if task.is_command and task.invocation in _open:
        _open.pop(task.invocation).close()
