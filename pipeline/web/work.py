"""The requests that start long work, and that report on it."""

import time
from typing import Literal

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse
from pydantic import BaseModel

from data.names import printable_name, safe_file_name
from pipeline.evaluation.published import MODELS
from pipeline.exporting.selections import picks_of, read_selections
from pipeline.retrieval.opened import NoIndex
from pipeline.retrieval.published import IndexFolder, index_command
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import digest
from pipeline.trained.pretrained import CAPTIONER
from pipeline.upkeep.command_log import read_command_logs
from pipeline.web.jobs import Job
from pipeline.web.session import CurrentSession, Session
from pipeline.web.shots import Json

EXPORTS = "exports"  # The subdirectory of the work folder. Nothing removes what is in it.
LEARNING = "Learning"

router = APIRouter(prefix="/api")


class ExportRequest(BaseModel):
    """The options are those of `reelcap export --index`, as they would be typed."""

    selection: str
    form: Literal["otio", "edl", "xml", "csv", "xlsx", "clips"]
    options: dict[Literal["handles", "fps", "frames", "size", "prefix"], str] = {}
    unique: bool = False


@router.get("/status")
def status(session: CurrentSession) -> Json:
    """It answers before there is an index, so that the page can show the first one being made."""
    try:
        with session.lock:
            opened = session.index.opened
            counts = {"shots": opened.database.count, "checked": opened.database.count_shots("checked = 1")}
        folders, version = opened.folders, digest([folder.layers for folder in opened.folders])
    except NoIndex:
        counts, folders, version = {"shots": 0, "checked": 0}, [], ""
    running = [log for log in read_command_logs(session.work_dir) if log.is_live]
    return {
        **counts,
        "version": version,
        "index_command": printable_name(index_command(session.work_dir).strip("`")),
        "folders": [{"root": printable_name(f.root), "offline": f.is_offline} for f in folders],
        "selections": {name: len(picks) for name, picks in read_selections(session.work_dir).items()},
        "running": [
            {
                "command": log.command,
                "dataset": printable_name(log.dataset),
                "stages": [{"title": s["title"], "state": s["state"]} for s in log.stages.values()],
            }
            for log in running
        ],
        "jobs": [_job_json(number, job) for number, job in enumerate(session.jobs)],
    }


def _job_json(number: int, job: Job) -> Json:
    files = [printable_name(file.name) for file in job.files()]
    return {"number": number, "title": job.title, "state": job.state, "log": job.last_lines(), "files": files}


def _started(session: Session, job: Job) -> Json:
    session.jobs.append(job)
    return _job_json(session.jobs.index(job), job)


@router.post("/exports")
def export(session: CurrentSession, request: ExportRequest) -> Json:
    picks_of(read_selections(session.work_dir), request.selection)
    if any("\0" in value for value in request.options.values()):
        raise PipelineError("An option holds a NUL character. Type it again.")
    name = safe_file_name(request.selection)
    folder = (
        session.work_dir / EXPORTS / f"{time.strftime('%Y-%m-%d %H-%M-%S')} {len(session.jobs) + 1} {name}"
    )
    target = folder / ("clips" if request.form == "clips" else f"{name}.{request.form}")
    flags = [f"--{option}={value}" for option, value in request.options.items() if value]
    flags += [f"--selection={request.selection}", f"--to={target}", *(["--unique"] if request.unique else [])]
    return _started(
        session, Job(f"Export of {request.selection}", [session.command("export", "--index", *flags)], folder)
    )


@router.post("/learning")
def learn(session: CurrentSession) -> Json:
    """Fine-tune on the checked captions, and caption each online folder again with its own settings."""
    with session.lock:
        if any(job.title == LEARNING and job.state == "running" for job in session.jobs):
            raise HTTPException(409, "The captioner is learning already. Wait for it, or stop it.")
        folders = [folder for folder in IndexFolder(session.work_dir).folders if not folder.is_offline]
        if not (folders and session.index.database.count_shots("checked = 1")):
            raise PipelineError(
                "There is nothing to learn from. Check some captions of a folder that is online."
            )
        model = f"--model={session.work_dir / MODELS / CAPTIONER}"
        commands = [session.command("train", f"--set={folders[0].settings},{session.settings}")]
        for folder in folders:
            flags = [f"--set={folder.settings},index_captions=true", f"--limit={folder.limit}", model]
            commands.append(session.command("index", folder.dataset, f"--media-dir={folder.root}", *flags))
        return _started(session, Job(LEARNING, commands))


def _job(session: Session, number: int) -> Job:
    if not 0 <= number < len(session.jobs):
        raise HTTPException(404, "There is no such job.")
    return session.jobs[number]


@router.delete("/jobs/{number}", status_code=204)
def stop(session: CurrentSession, number: int) -> None:
    _job(session, number).stop()


@router.get("/jobs/{number}/files/{file_number}")
def download(session: CurrentSession, number: int, file_number: int) -> FileResponse:
    if not 0 <= file_number < len(files := _job(session, number).files()):
        raise HTTPException(404, "The job has no such file.")
    return FileResponse(
        files[file_number], filename=files[file_number].name, media_type="application/octet-stream"
    )
