"""The label that SAAT learns to predict before it writes a caption."""

from typing import NamedTuple

# In "a group of men" and "a piece of bread", the noun after "of" is the one to be seen.
CONTAINERS = frozenset(
    {"group", "couple", "bunch", "pair", "lot", "crowd", "number", "piece", "slice", "kind", "type", "sort"}
    | {"video", "clip", "footage", "scene", "picture", "image"}
)


class Triple(NamedTuple):
    """Who does what to what: lower-case lemmas, or None where the caption does not say."""

    subject: str | None = None
    verb: str | None = None
    object: str | None = None
