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

# For each role, patterns over column keys. An earlier pattern wins; two columns on one are ambiguous.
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

# Other names count only as a pair, and only over cells that are times. Earlier units win.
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
_TIME_LIKE = re.compile(
    r"(start|begin|end|stop|time|timestamp|timecode|onset|offset).*|.*(start|timestamp|timecode)s?"
)
_PROMPT = re.compile(r"(video|image|text|positive)?prompts?\d*")
_ANSWER = re.compile(r"(answer|response|completion|output|chosen|conversation|message)s?")
_MSR_VTT = {"videoid", "starttime", "endtime", "url", "category"}


@dataclass(frozen=True)
class Columns:
    captions: list[int]
    others: dict[str, int]
    unit: str = "seconds"  # of the start and the end
    unread_times: Sequence[int] = ()  # the columns that look like times, and have no role

    def cell(self, cells: Sequence[str], role: str) -> str:
        return cells[self.others[role]] if role in self.others else ""

    def roles(self, names: Sequence[str]) -> dict[str, str]:
        """What each column is taken for, or ""."""
        taken = [*(("caption", index) for index in self.captions), *self.others.items()]
        return {
            name: " and ".join(
                "source's id" if role == "name" else role for role, own in taken if own == index
            )
            for index, name in enumerate(names)
        }


def is_header(keys: Sequence[str]) -> bool:
    return bool(_candidates(keys, "caption") and _candidates(keys, "media"))


def is_header_of_times(keys: Sequence[str]) -> bool:
    """Whether it names media and their times, as a list of shots does."""
    starts = "|".join(f"{_PART}({_BOUNDS['start']}{_FORM}{unit}|{unit}start)" for unit in _UNITS.values())
    has_times = any(re.fullmatch(starts, key) or _SPANS.fullmatch(key) for key in keys)
    return has_times and bool(_candidates(keys, "media"))


def find_columns(sheet: Sheet) -> Columns:
    keys = sheet.header[1]
    found = {role: indices for role in _ROLES if (indices := _candidates(keys, role))}
    for role, indices in found.items():
        names = [keys[index] for index in indices]
        # caption_1, caption_2, ... are several captions of one clip.
        is_numbered = role == "caption" and len({name.rstrip("0123456789") for name in names}) == 1
        if len(names) > 1 and not (is_numbered and len(set(names)) == len(names)):
            raise DataError(
                f"the columns {names[0]!r} and {names[1]!r} may both be the {role}. Rename or remove one."
            )
    captions, unit = found.pop("caption", []), "seconds"
    roles = {role: indices[0] for role, indices in found.items()}
    if _MSR_VTT.issubset(keys) and all(
        re.fullmatch(r"video\d+", own) for own in _cells(sheet, roles["name"])
    ):
        # Its times place a clip in its YouTube source, and the published clips are already cut.
        roles = {role: index for role, index in roles.items() if role not in (*TIME_ROLES, "id")}
        return Columns(captions, roles | {"group": keys.index("url")})
    if "start" not in roles and "end" not in roles:
        unit, times = _other_times(
            sheet, [index for index in range(len(keys)) if index not in roles.values()]
        )
        roles |= times
    if "id" in roles and keys[roles["id"]] == "id" and _id_is_row_number(sheet, roles):
        del roles["id"]
    if "start" not in roles:
        roles.pop("duration", None)  # it is the whole video's
    rates = [index for index, key in enumerate(keys) if _RATE.fullmatch(key)]
    if rates and roles.keys() & {"start", "end", "times"}:
        roles["fps"] = rates[0]
    elif unit == "frames":
        raise DataError(
            f"the column {keys[roles['start']]!r} counts frames. Give their rate in a column `fps`."
        )
    is_whole = {"start", "end"} <= roles.keys() or {"start", "duration"} <= roles.keys() or "times" in roles
    unread = [
        index for index, key in enumerate(keys) if _TIME_LIKE.fullmatch(key) and index not in roles.values()
    ]
    return Columns(
        captions, roles, unit, [own for own in unread if not is_whole and _holds_times(sheet, own)]
    )


def _id_is_row_number(sheet: Sheet, roles: dict[str, int]) -> bool:
    """Return whether the ids count up from 0 or 1, although some clip has several rows."""
    ids = [cells[roles["id"]] for _, cells in sheet.rows]
    first = 0 if ids[:1] == ["0"] else 1
    if any(cell != str(number) for number, cell in enumerate(ids, start=first)):
        return False
    clips = {tuple(cells[index] for role, index in roles.items() if role != "id") for _, cells in sheet.rows}
    return len(clips) < len(ids)


def _other_times(sheet: Sheet, unused: Sequence[int]) -> tuple[str, dict[str, int]]:
    """Returns the unit and the columns of times that go by less usual names."""
    keys = {index: sheet.header[1][index] for index in unused}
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
        for index in pair.values() if unit != "seconds" else ():
            raise DataError(
                f"the column {keys[index]!r} is not in seconds. Give start and end in seconds, or rename it."
            )
    for index, key in keys.items():
        if _SPANS.fullmatch(key) and any(map(parse_spans, _cells(sheet, index))):
            return "seconds", {"times": index}
        if _IN_MINUTES.fullmatch(key):
            raise DataError(
                f"the column {key!r} is not in seconds. Give start and end in seconds, or rename it."
            )
    return "seconds", {}


def _cells(sheet: Sheet, index: int) -> Iterator[str]:
    return (cells[index] for _, cells in sheet.rows if cells[index])


def _holds_times(sheet: Sheet, index: int) -> bool:
    """Whether most cells do, so that one mistyped time is reported and does not hide its column."""
    are_times = [
        all(is_time(str(own)) for own in parse_list(cell) or [cell]) for cell in _cells(sheet, index)
    ]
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
