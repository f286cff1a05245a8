"""Corrects one caption at a time, as the page does."""

from data.limits import MAX_CAPTION_CHARACTERS
from data.names import printable_name
from data.readers.shots import unescaped
from pipeline.corpus.sources import Span
from pipeline.retrieval.browsing import find_shot
from pipeline.retrieval.corrections import CAPTION, Correction, Corrections, moment, update_corrections
from pipeline.retrieval.opened import OpenedIndex
from pipeline.runtime.errors import PipelineError


class ChangedMeanwhile(PipelineError):
    """The caption is no longer the one that the user saw."""


def set_caption(index: OpenedIndex, shot_id: str, text: str | None, before: str | None) -> None:
    """Save the user's caption, or with None go back to the model's. `before` is the user's caption so far."""
    shot = find_shot(index.database, shot_id)
    if (
        text is not None
        and not 0 < len(text := unescaped(text.encode(errors="replace").decode())) <= MAX_CAPTION_CHARACTERS
    ):
        raise PipelineError(
            f"A caption has from 1 to {MAX_CAPTION_CHARACTERS:,} characters. Type one, or skip it."
        )
    span = Span.of(shot.id, shot.start, shot.end)

    def add_to(corrections: Corrections) -> None:
        if (current := corrections.text_of(span, CAPTION)) == text:
            return
        if current != before:
            raise ChangedMeanwhile(
                "This caption was changed elsewhere meanwhile. Save again to replace that."
            )
        now = moment()
        corrections.add(Correction(*span, CAPTION, text, printable_name(str(shot.path)), now, now, now))

    try:
        update_corrections(index.work_dir, add_to)
    finally:
        index.catch_up()
