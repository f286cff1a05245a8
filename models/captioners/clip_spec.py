"""The settings of a captioner that takes clips and gives text, with no stored features and no training."""

from dataclasses import Field, dataclass, fields
from typing import Any

from models.captioners.spec import Phase, Spec, Stream, setting


@dataclass(frozen=True, kw_only=True)
class ClipSpec(Spec):
    """A subclass adds its settings, and sets `network` to a class that is constructed from the spec.

    That class implements `pipeline.captioning.clips.ClipCaptioner`. Planning constructs it to ask for its
    fingerprint, so neither step may load a network or open a connection.
    """

    is_word_level = False
    for_images = True
    is_default = False

    prompt: str = setting("", "What the captioner is asked; empty asks for one short sentence")

    @classmethod
    def settings(cls) -> list[Field[Any]]:
        inherited = set(fields(Spec))
        return [field for field in fields(cls) if field not in inherited]

    def inputs(self) -> dict[str, Stream]:
        return {}

    def needed_splits(self) -> tuple[str, ...]:
        return ()

    def phases(self) -> list[Phase]:
        return []

    def remarks(self) -> dict[str, str]:
        return {}
