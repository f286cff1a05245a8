"""Reads a table's cell that holds a list, as JSON, Python or NumPy prints it."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from data.errors import DataError
from data.media import has_media_suffix

CAPTION_KEYS = ("caption", "captions", "text", "sentence", "raw", "description")

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_NUMPY_WRAPPER = re.compile(rf"({_QUOTED})|\b(?:array|list|np\.\w+)(?=\()|,\s*dtype=[^)]*", re.DOTALL)
# NumPy puts no commas between values, and Python would join two such strings into one.
_VALUE = re.compile(rf"""({_QUOTED}|[\d.\])])(\s+(?=['"\d.\[(]))?""", re.DOTALL)
_NOT_A_LITERAL = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


def parse_list(cell: str) -> list[Any] | None:
    """Return the values of a list or tuple, or None if the cell is not one."""
    if not (cell.startswith(("[", "(", "array(")) and cell.endswith(("]", ")"))):
        return None
    with suppress(*_NOT_A_LITERAL):
        return list(json.loads(cell))
    plain = _NUMPY_WRAPPER.sub(lambda match: match[1] or "", cell)
    plain = _VALUE.sub(lambda match: f"{match[1]}," if match[2] else match[1], plain)
    with suppress(*_NOT_A_LITERAL), warnings.catch_warnings(action="ignore"):
        if isinstance(values := ast.literal_eval(plain), list | tuple):
            return list(values)
    return None


def parse_captions(cell: str, delimiter: str) -> list[list[str]]:
    """Return the captions of each value of a list, or of a cell that is one caption."""
    if delimiter and "\n" in cell:
        for line in cell.split("\n")[1:]:
            if delimiter in line and any(has_media_suffix(part.strip()) for part in line.split(delimiter)):
                raise DataError(
                    "a quote is not closed, so the rows below became part of this cell. Close it."
                )
    listed = parse_list(f"[{cell}]" if cell.startswith(('{"', "{'")) else cell)
    if listed is None or (listed and not re.search("['\"]", cell)):  # "[1]" and "(...)" are captions.
        return [[cell]]
    return [sentences(value) for value in listed]


def sentences(value: Any) -> list[str]:
    """Return the captions in a text, a list or an object, however they are nested."""
    if isinstance(value, str):
        return [value]
    if value is None:
        return []
    if value is Ellipsis:
        raise DataError("the list of captions was shortened with ... when it was printed. Save it as JSON.")
    if isinstance(value, list | tuple):
        return [sentence for element in value for sentence in sentences(element)]
    if isinstance(value, dict) and (keys := [key for key in CAPTION_KEYS if key in value]):
        return sentences(value[keys[0]])
    raise DataError("the caption is a nested value with no text. Write a sentence, or a list of sentences.")
