"""The error that this package raises for input that the user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches

LUIGI = "luigi --module tasks"
FLAGS_MARK = "[the run's flags]"


class ModelError(Exception):
    """A network or its weights cannot be used. The message names it, the cause and the next step."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """The sentence that follows the refusal of a name: the nearest valid one, or else all of them."""
    choices = sorted(valid)
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = [by_lower_case[match] for match in get_close_matches(name.lower(), by_lower_case, n=1)]
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."


def stage_command(stage: str) -> str:
    """A command for a hint. Whoever shows the hint and knows the run puts its flags in their place."""
    return f"`{LUIGI} {stage} {FLAGS_MARK}`"
