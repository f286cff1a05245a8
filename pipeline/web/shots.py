"""The requests that list shots, and that correct a caption."""

import hashlib
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request

from data.names import printable_name, real_name
from models.captioners.spec import listed
from pipeline.retrieval.browsing import entries_in, find_shot, review_queue, shots_below
from pipeline.retrieval.editing import set_caption
from pipeline.retrieval.passages import KINDS
from pipeline.retrieval.search import parse_date
from pipeline.retrieval.shots import IndexedShot
from pipeline.runtime.errors import PipelineError
from pipeline.web.session import CurrentSession

PAGE, MAX_HITS, MAX_ENTRIES, MAX_EXAMPLES = 60, 1200, 500, 20

Json = dict[str, Any]
Offset = Annotated[int, Query(ge=0, lt=2**31)]

router = APIRouter(prefix="/api")


def shot_json(shot: IndexedShot) -> Json:
    names = {name: printable_name(str(getattr(shot, name))) for name in ("root", "file", "path")}
    return asdict(shot) | names | {"has_picture": shot.has_picture, "offline": shot.is_offline}


@router.get("/search")
def search(
    session: CurrentSession,
    q: str = "",
    like: str = "",
    example: Annotated[str, Query(pattern="^[0-9a-f]*$", max_length=64)] = "",
    kinds: Annotated[str, Query(alias="in")] = "",
    under: str = "",
    after: str = "",
    before: str = "",
    offset: Annotated[int, Query(ge=0, lt=MAX_HITS)] = 0,
) -> Json:
    file = Path(session.examples.name, example)
    if example and not file.exists():
        raise PipelineError("The example picture is no longer here. Choose it again.")
    with session.lock:
        index = session.index
        hits = index.search(
            find_shot(index.database, like) if like else file if example else q,
            offset + PAGE + 1,
            kinds=listed(kinds) or KINDS,
            under=real_name(under) or None,
            after=parse_date(after) if after else None,
            before=parse_date(before) if before else None,
        )
        shots = [
            shot_json(find_shot(index.database, hit.id))
            | {"moment": hit.start, "matched": hit.matched, "words": hit.words, "weak": hit.weak}
            for hit in hits[offset : offset + PAGE]
        ]
    has_more = len(hits) > offset + PAGE and offset + PAGE < MAX_HITS
    return {"shots": shots, "has_more": has_more, "weak": all(hit.weak for hit in hits)}


@router.post("/examples")
async def add_example(session: CurrentSession, request: Request) -> Json:
    content, folder = await request.body(), Path(session.examples.name)
    for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-MAX_EXAMPLES]:
        old.unlink()
    (folder / (name := hashlib.sha256(content).hexdigest()[:16])).write_bytes(content)
    return {"example": name}


@router.get("/browse")
def browse(session: CurrentSession, path: str = "", offset: Offset = 0) -> Json:
    with session.lock:
        index = session.index
        shots, total = shots_below(index.database, path, offset, PAGE)
        roots = [printable_name(folder.root) for folder in index.opened.folders]
        entries = entries_in(index.database, roots, path, MAX_ENTRIES)
        said = index.database.query(
            "SELECT id, start, speech FROM shots WHERE path = ? AND speech NOTNULL ORDER BY row", path
        )
    return {
        "shots": [*map(shot_json, shots)],
        "total": total,
        "has_more": offset + PAGE < total,
        "entries": [*map(asdict, entries)],
        "has_more_entries": len(entries) == MAX_ENTRIES,
        "transcript": [{"id": shot_id, "start": start, "text": text} for shot_id, start, text in said],
    }


@router.get("/review")
def review(session: CurrentSession, offset: Offset = 0) -> Json:
    with session.lock:
        shots, total = review_queue(session.index.database, offset, PAGE)
    return {"shots": [*map(shot_json, shots)], "total": total, "has_more": offset + PAGE < total}


@router.get("/shots/{shot_id}")
def one_shot(session: CurrentSession, shot_id: str) -> Json:
    return shot_json(session.shot(shot_id))


@router.put("/shots/{shot_id}/caption")
def correct(
    session: CurrentSession,
    shot_id: str,
    text: Annotated[str | None, Body()] = None,
    before: Annotated[str | None, Body()] = None,
) -> Json:
    with session.lock:
        set_caption(session.index.opened, shot_id, text, before)
        session.publish_soon()
    return one_shot(session, shot_id)
