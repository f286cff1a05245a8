"""Captions from a trained model, the pretrained captioner, or any captioner of clips."""

from typing import TYPE_CHECKING, Any

from pipeline.captioning.clips import UnreadableFile

if TYPE_CHECKING:
    from pipeline.captioning.model import TrainedModel, load_model

__all__ = ["TrainedModel", "UnreadableFile", "load_model"]


def __getattr__(name: str) -> Any:
    """Import the model's names on first use, since they need torch and planning must not."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pipeline.captioning import model

    return getattr(model, name)
