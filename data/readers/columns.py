"""Works out the role of each column in a user's table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from data.errors import DataError
from data.readers.cells import parse_list
from data.readers.sheets import Sheet
from data.readers.times import is_time, parse_spans

_UNIT = r"(time|timestamp)?(in)?(s|secs?|seconds)?"
_SOURCE_ID = r"(video|image)id"
_ITEM_ID = r"(clip|item|segment)?id"

# Each role has patterns for column keys. An earlier pattern wins, and two columns that match one are refused.
_ROLES = {
    "media": (
        r"(media|video|image|img|clip)?(file|path|filepath|filename)",
        r"(media|video|image|img)(name)?",
        r"clip(name)?",
        _SOURCE_ID,
        _ITEM_ID,
        r"(media|video|image)?(url|link)",
    ),
    "caption": (
        r"captions?\d*",
        r"(caption|video|image)?(text|sentence|description|caption)s?\d*",
        r"comments?|raw",
    ),
    "id": (r"(clip|item|segment)id", r"id"),
    "name": (_SOURCE_ID,),
    "split": (r"split", r"(data)?(set|subset|split|partition)(name)?(?<!dataset)"),
    "category": (r"category", r"category(id|name)|class|genre"),
    "group": (r"group(id)?", r"source(video|id)"),
    "start": (rf"(start|begin){_UNIT}",),
    "end": (rf"(end|stop){_UNIT}",),
    "duration": (rf"duration{_UNIT}",),
}
TIME_ROLES = ("start", "end", "duration")

# Other names for times count only as a pair, and only if their cells are times. Earlier units win.
_PART = r"(clip|segment|seg|shot|scene|event|action|source|src|time|timestamp|timecode|tc|ts|t)?"
_FORM = r"(time|timestamp|timecode|tc|ts|point|pos|position|offset)?s?(in)?"
_BOUNDS = {"start": "(start|begin|from|in|onset)", "end": "(end|stop|finish|to|out|offset)"}
_UNITS = {
    "seconds": "(s|secs?|seconds)?",
    "milliseconds": "(ms|msec|millis|milliseconds)",
    "frames": "frames?",
}
_SPANS = re.compile(
    r"(clip|segment|relevant)?(time(stamp|code|range|span)?|segment|span|range|interval|window)s?(secs?)?"
)
_RATE = re.compile(r"(video)?(fps|framerate)")
_IN_MINUTES = re.compile(r"(start|begin|end|stop)(time)?(in)?min(utes)?")
_NOT_IN_SECONDS = "the column {!r} is not in seconds. Give start and end in seconds, or rename it."
_TIME_LIKE = re.compile(
    r"(start|begin|end|stop|time|timestamp|timecode|onset|offset).*|.*(start|timestamp|timecode)s?"
)
_PROMPT = re.compile(r"(video|image|text|positive)?prompts?\d*")
_ANSWER = re.compile(r"(answer|response|completion|output|chosen|conversation|message)s?")
_MSR_VTT = {"videoid", "starttime", "endtime", "url", "category"}
_MSR_VTT_ID = re.compile(r"video\d+")


@dataclass(frozen=True)
class Columns:
    """The indices of a table's caption columns, and of its other columns by role."""

    captions: list[int]
    others: dict[str, int]
    unit: str = "seconds"  # The start and the end are in this unit.
    unread_times: Sequence[int] = ()  # These columns look like times, but have no role.

    def cell(self, cells: Sequence[str], role: str) -> str:
        return cells[self.others[role]] if role in self.others else ""

    def roles(self, names: Sequence[str]) -> dict[str, str]:
        """Return the role of each column by its name, or "" for a column that is not read."""
        roles = [["caption"] if index in self.captions else [] for index in range(len(names))]
        for role, index in self.others.items():
            roles[index].append("source's id" if role == "name" else role)
        return dict(zip(names, map(" and ".join, roles), strict=True))


def is_header(keys: Sequence[str]) -> bool:
    return bool(_candidates(keys, "caption") and _candidates(keys, "media"))


def is_header_of_times(keys: Sequence[str]) -> bool:
    """Return whether the header names media and their times, as a list of shots does."""
    starts = "|".join(f"{_PART}({_BOUNDS['start']}{_FORM}{unit}|{unit}start)" for unit in _UNITS.values())
    has_times = any(re.fullmatch(starts, key) or _SPANS.fullmatch(key) for key in keys)
    return has_times and bool(_candidates(keys, "media"))


def find_columns(sheet: Sheet) -> Columns:
    keys = sheet.header[1]
    candidates = {role: indices for role in _ROLES if (indices := _candidates(keys, role))}
    for role, indices in candidates.items():
        names = [keys[index] for index in indices]
        # caption_1, caption_2, ... are several captions of one clip.
        is_numbered = role == "caption" and len({name.rstrip("0123456789") for name in names}) == 1
        if len(names) > 1 and not (is_numbered and len(set(names)) == len(names)):
            raise DataError(
                f"the columns {names[0]!r} and {names[1]!r} may both be the {role}. Rename or remove one."
            )
    captions, unit = candidates.pop("caption", []), "seconds"
    roles = {role: indices[0] for role, indices in candidates.items()}
    if _MSR_VTT.issubset(keys) and all(map(_MSR_VTT_ID.fullmatch, _cells(sheet, roles["name"]))):
        # MSR-VTT's times place a clip in its YouTube source, and the published clips are already cut.
        roles = {role: index for role, index in roles.items() if role not in (*TIME_ROLES, "id")}
        return Columns(captions, roles | {"group": keys.index("url")})
    if "start" not in roles and "end" not in roles:
        unit, times = _other_times(sheet, _unused(keys, roles))
        roles |= times
    if "id" in roles and keys[roles["id"]] == "id" and _id_is_row_number(sheet, roles):
        del roles["id"]
    if "start" not in roles:
        roles.pop("duration", None)  # Without a start, a duration is that of the whole video.
    rates = [index for index, key in enumerate(keys) if _RATE.fullmatch(key)]
    if rates and roles.keys() & {"start", "end", "times"}:
        roles["fps"] = rates[0]
    elif unit == "frames":
        raise DataError(
            f"the column {keys[roles['start']]!r} counts frames. Give their rate in a column `fps`."
        )
    if {"start", "end"} <= roles.keys() or {"start", "duration"} <= roles.keys() or "times" in roles:
        return Columns(captions, roles, unit)
    named_as_times = [index for index, key in _unused(keys, roles).items() if _TIME_LIKE.fullmatch(key)]
    return Columns(captions, roles, unit, [index for index in named_as_times if _holds_times(sheet, index)])


def _unused(keys: Sequence[str], roles: dict[str, int]) -> dict[int, str]:
    return {index: key for index, key in enumerate(keys) if index not in roles.values()}


def _id_is_row_number(sheet: Sheet, roles: dict[str, int]) -> bool:
    """Return whether the ids count up from 0 or 1, although some clip has several rows."""
    ids = [cells[roles["id"]] for _, cells in sheet.rows]
    first = 0 if ids[:1] == ["0"] else 1
    if any(cell != str(number) for number, cell in enumerate(ids, start=first)):
        return False
    clips = {tuple(cells[index] for role, index in roles.items() if role != "id") for _, cells in sheet.rows}
    return len(clips) < len(ids)


def _other_times(sheet: Sheet, keys: dict[int, str]) -> tuple[str, dict[str, int]]:
    """Return the unit and the columns of times that go by less usual names."""
    for unit, suffix in _UNITS.items():
        pair = {
            role: index
            for role, bound in _BOUNDS.items()
            for index, key in reversed(keys.items())
            if re.fullmatch(f"{_PART}({bound}{_FORM}{suffix}|{suffix}{bound})", key)
            and _holds_times(sheet, index)
        }
        if len(pair) == 2:
            return unit, pair
        if pair and unit != "seconds":
            raise DataError(_NOT_IN_SECONDS.format(keys[min(pair.values())]))
    for index, key in keys.items():
        if _SPANS.fullmatch(key) and any(map(parse_spans, _cells(sheet, index))):
            return "seconds", {"times": index}
        if _IN_MINUTES.fullmatch(key):
            raise DataError(_NOT_IN_SECONDS.format(key))
    return "seconds", {}


def _cells(sheet: Sheet, index: int) -> Iterator[str]:
    return (cells[index] for _, cells in sheet.rows if cells[index])


def _holds_times(sheet: Sheet, index: int) -> bool:
    """Return whether most of a column's cells are times. One mistyped time must not hide its column."""
    are_times = [all(map(is_time, map(str, parse_list(cell) or [cell]))) for cell in _cells(sheet, index)]
    return 2 * sum(are_times) >= max(1, len(are_times))


def _candidates(keys: Sequence[str], role: str) -> list[int]:
    for pattern in _ROLES[role]:
        if indices := [index for index, key in enumerate(keys) if re.fullmatch(pattern, key)]:
            return indices
    if role != "caption":
        return []
    if {"contenturl", "name"}.issubset(keys):  # This is WebVid's header.
        return [keys.index("name")]
    # Trainers of video models call a caption a prompt. Beside an answer, a prompt is a question.
    prompts = [index for index, key in enumerate(keys) if _PROMPT.fullmatch(key)]
    return [] if any(map(_ANSWER.fullmatch, keys)) else prompts
