"""Has Luigi's parser read luigi.cfg as editors save it, and refuse a faulty one in a sentence.

Luigi parses the file while it is being imported, before it loads `tasks`. So for the `luigi` command,
reelcap.pth calls `read_as_saved` when Python starts.
"""

import os
import sys
from configparser import (
    ConfigParser,
    DuplicateOptionError,
    DuplicateSectionError,
    Error,
    MissingSectionHeaderError,
)
from pathlib import Path
from typing import Any

from data.errors import DataError
from data.media import is_file
from data.readers.files import read_text

_standard_read = ConfigParser.read


def read_as_saved() -> None:
    ConfigParser.read = _read  # type: ignore[method-assign, assignment]


def _read(self: ConfigParser, filenames: Any, encoding: str | None = None) -> list[Any]:
    if type(self).__name__ != "LuigiConfigParser":
        return _standard_read(self, filenames, encoding)
    found = [name for name in filenames if is_file(name) and os.access(name, os.R_OK)]
    for path in (Path(name).absolute() for name in found):
        try:
            self.read_string(read_text(path), str(path))
        except DataError as error:
            sys.exit(f"Error: {error}")
        except Error as error:
            sys.exit(f"Error: {path}, {_fault(error)}")
    return found


def _fault(error: Any) -> str:
    if isinstance(error, DuplicateOptionError):
        return f"line {error.lineno}: [{error.section}] sets {error.option} twice. Keep one of the lines."
    if isinstance(error, DuplicateSectionError):
        return f"line {error.lineno}: there is a second [{error.section}]. Join the two."
    if isinstance(error, MissingSectionHeaderError):
        return f"line {error.lineno}: there is no section above it. Start the file with [reelcap]."
    return f"line {error.errors[0][0]}: this is no setting. Write it as name = value, or put # before it."
