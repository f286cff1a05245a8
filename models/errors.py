"""The error that this package raises for input that the user can correct."""

from collections.abc import Iterable
from difflib import get_close_matches

LUIGI = "luigi --module tasks"
FLAGS_MARK = "[the run's flags]"


class ModelError(Exception):
    """A network or its weights cannot be used. The message names it, the cause and the next step."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a hint for an unknown name: the closest valid name, or else the list of valid names."""
    choices = sorted(valid)
    by_lower_case = {choice.lower(): choice for choice in choices}
    if matches := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[matches[0]]}'?"
    return f"Choose from: {', '.join(choices)}."


def stage_command(stage: str) -> str:
    """Return a command for an error message. The code that shows it replaces FLAGS_MARK with the flags."""
    return f"`{LUIGI} {stage} {FLAGS_MARK}`"
