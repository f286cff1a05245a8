"""The requests for a shot's pictures and sound. A shot is named by its id, and never by a path."""

import threading
from typing import Any

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from data.names import printable_name
from pipeline.exporting.timelines import first_timecode
from pipeline.retrieval.page import read_thumbnail
from pipeline.retrieval.shots import IndexedShot
from pipeline.web.previews import Previews
from pipeline.web.session import CurrentSession, Session

# An id changes with its shot's content.
KEEP = {"Cache-Control": "private, max-age=86400"}

router = APIRouter(prefix="/api/shots/{shot_id}")


class PreviewResponse(StreamingResponse):
    """Stops the encoding as soon as the viewer leaves, so that the next shot has the cores."""

    def __init__(self, previews: Previews, shot: IndexedShot) -> None:
        self._unwanted = threading.Event()
        chunks = previews.stream(shot, self._unwanted)
        super().__init__(chunks, media_type="video/mp4", headers={"Cache-Control": "no-store"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._unwanted.set()


def _online(session: Session, shot_id: str) -> IndexedShot:
    if not (shot := session.shot(shot_id)).path.is_file():
        raise HTTPException(
            404, f"{printable_name(str(shot.path))} is offline. Connect its disk, or index its new place."
        )
    return shot


@router.get("/thumbnail")
def thumbnail(session: CurrentSession, shot_id: str) -> Response:
    with session.lock:
        opened = session.index.opened
        places = opened.database.query(
            "SELECT folder, picture FROM shots WHERE id = ? AND picture >= 0", shot_id
        )
    if not places:
        raise HTTPException(404, "There is no picture of this id.")
    [(folder, picture)] = places
    return Response(
        read_thumbnail(session.work_dir, opened.folders[folder], picture),
        media_type="image/jpeg",
        headers=KEEP,
    )


@router.get("/timecode")
def timecode(session: CurrentSession, shot_id: str) -> dict[str, Any]:
    """Give the timecode of the shot's first frame, as an editing program shows it."""
    shot = _online(session, shot_id)
    with session.previews.decoder() as decoder:
        media_clock = decoder.clock(str(shot.path))
    return {"timecode": first_timecode(shot, media_clock)}


@router.get("/original")
def original(session: CurrentSession, shot_id: str) -> Response:
    """Send the whole file, if browsers play it with all its sound."""
    shot = _online(session, shot_id)
    with session.previews.decoder() as decoder:
        media_type = decoder.browser_type(str(shot.path))
    if not media_type:
        raise HTTPException(415, "A browser cannot play this file. Ask for its preview.")
    return FileResponse(shot.path, media_type=media_type)


@router.get("/preview")
def preview(session: CurrentSession, shot_id: str) -> Response:
    """Send the shot alone as a small MP4, or an image as a JPEG."""
    if cached := session.previews.cached(session.shot(shot_id)):
        return FileResponse(cached, media_type="video/mp4")
    if not (shot := _online(session, shot_id)).end:
        return Response(session.previews.still(shot), media_type="image/jpeg", headers=KEEP)
    return PreviewResponse(session.previews, shot)
