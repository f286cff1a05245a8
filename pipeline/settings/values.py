"""Parsing and validating the values of settings."""

import math
import re
from dataclasses import Field
from typing import Any

from models.errors import suggest
from pipeline.runtime.errors import PipelineError

# Default upper limits, which leave room in torch's 64-bit seeds and 32-bit floats.
MAX_INT, MAX_FLOAT = 2**63 - 1, 1e30

URL_SECRETS = re.compile(r"(?<=//).*(?=@)|(?<=\?).*")  # A password or a query, which no message repeats.

TRUE_WORDS, FALSE_WORDS = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


def parse_assignments(text: str) -> dict[str, str]:
    """Parse `a=1,marn.b=2` into a dictionary. A comma that no `name=` follows is part of a value."""
    assignments = {}
    for part in filter(str.strip, re.split(r",(?=\s*[\w./-]+\s*=)", text.strip().strip(","))):
        name, equals, value = part.partition("=")
        if not equals:
            raise PipelineError(f"--set '{part}' gives no value. Write it as in --set marn.top_k=5,seed=2.")
        assignments[name.strip()] = value.strip()
    return assignments


def format_value(value: object) -> str:
    """Write a value as a user would type it."""
    if value is None:
        return "auto"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if isinstance(value, bool) else str(value)


def parse_value(field: Field[Any], raw: object, label: str) -> Any:
    """Convert `raw` to the field's type and check its limits. `label` says where the user wrote it."""
    text = str(raw).strip()

    def invalid(cause: str) -> PipelineError:
        shown = URL_SECRETS.sub("...", text) if "://" in text else text
        return PipelineError(f"{label} cannot be '{shown}'. {cause}")

    if field.type is bool:
        if text.lower() not in TRUE_WORDS + FALSE_WORDS:
            raise invalid("Write true or false.")
        return text.lower() in TRUE_WORDS
    if field.type is str:
        choices = field.metadata.get("choices")
        form, advice = field.metadata.get("form", ("(?s).*", ""))
        if not re.fullmatch(form, text):
            raise invalid(advice)
        if not choices:
            return text
        if text.lower() not in choices:
            raise invalid(suggest(text, choices))
        return text.lower()
    if field.default is None and text.lower() in ("auto", "none"):
        return None

    least = field.metadata.get("least", 0)
    most = field.metadata.get("most", MAX_INT if field.type is int else MAX_FLOAT)
    kind = "a whole number" if field.type is int else "a number"
    try:
        number = int(text) if field.type is int else float(text)
    except ValueError:
        number = math.nan
    if not least <= number <= most:
        span = "above 0" if 0 < least < 1e-6 else f"of at least {least}"
        span = f"from {least} to {most:,}" if most <= 1 or number > most else span
        raise invalid(f"Write {kind} {span}.")
    return number
