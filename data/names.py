"""Converts between file names and text: an item's id as a file name, and a file's name as a table's cell."""

import hashlib
import re

# This matches separators, what Windows forbids, a leading dot (as in ".."), and the escape sign itself.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%\ud800-\udfff]|\A\.|[. ]\Z')
_WINDOWS_DEVICE = re.compile(r"\A(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|\Z)).", re.IGNORECASE)
_MAX_BYTES = 200  # File systems allow 255, and callers add a suffix.

# These are the escapes of control characters, of surrogates and of the backslash.
_CODE = r"u(00[01][0-9a-f]|d[89a-f][0-9a-f]{2}|005c)"
_UNPRINTABLE = re.compile(rf"[\x00-\x1f\ud800-\udfff]|\\(?={_CODE})")


def printable_name(name: str) -> str:
    r"""Return a file's name or path as text that Parquet and spreadsheets can store.

    A byte that is not UTF-8, or a control character, becomes an escape such as `\udce9`. A backslash is
    escaped only where it would be mistaken for the start of one, so ordinary paths are unchanged.
    """
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", name)


def real_name(printable: str) -> str:
    """Return the name on disk for which `printable_name` returned this text."""
    return re.sub(rf"\\{_CODE}", lambda match: chr(int(match[1], 16)), printable)


def safe_file_name(item_id: str) -> str:
    """Return a single path component that is unique to the id. Ordinary ids are unchanged."""
    name = _WINDOWS_DEVICE.sub(_escape, _UNSAFE.sub(_escape, item_id))
    encoded = name.encode()
    if 0 < len(encoded) <= _MAX_BYTES:
        return name
    # Escaping never writes "%%", so a shortened name cannot be another id's whole one.
    return f"{encoded[:100].decode(errors='ignore')}%%{hashlib.sha256(encoded).hexdigest()}"


def _escape(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))
