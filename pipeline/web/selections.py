"""The requests for selections. A name is never part of the address's path, so it may hold any character."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Body

from pipeline.exporting import selections
from pipeline.web.session import CurrentSession
from pipeline.web.shots import PAGE, Json, Offset, shot_json

router = APIRouter(prefix="/api/selection")


@router.get("")
def read(session: CurrentSession, name: str, offset: Offset = 0) -> Json:
    picks = selections.picks_of(selections.read_selections(session.work_dir), name)
    with session.lock:
        shots = {pick: pick.shot_in(session.index.database) for pick in picks[offset : offset + PAGE]}
    return {
        "shots": [
            shot_json(shot) | {"pick": pick.id, "position": position, "in": pick.start, "out": pick.end}
            for position, (pick, shot) in enumerate(shots.items(), offset)
            if shot
        ],
        "missing": [asdict(pick) for pick, shot in shots.items() if not shot],
        "total": len(picks),
        "has_more": offset + PAGE < len(picks),
    }


@router.put("/shots/{shot_id}", status_code=204)
def add(
    session: CurrentSession,
    name: str,
    shot_id: str,
    times: Annotated[tuple[float, float] | None, Body(embed=True)] = None,
) -> None:
    selections.add_pick(session.work_dir, name, session.shot(shot_id), times)


@router.patch("/shots/{shot_id}", status_code=204)
def move(
    session: CurrentSession,
    name: str,
    shot_id: str,
    position: Annotated[int, Body(embed=True, ge=0, lt=2**31)],
) -> None:
    selections.move_pick(session.work_dir, name, shot_id, position)


@router.delete("/shots/{shot_id}", status_code=204)
def remove(session: CurrentSession, name: str, shot_id: str) -> None:
    selections.move_pick(session.work_dir, name, shot_id, None)


@router.patch("", status_code=204)
def rename(session: CurrentSession, name: str, new_name: Annotated[str, Body(embed=True)]) -> None:
    selections.rename_selection(session.work_dir, name, new_name)


@router.delete("", status_code=204)
def delete(session: CurrentSession, name: str) -> None:
    selections.rename_selection(session.work_dir, name, None)
