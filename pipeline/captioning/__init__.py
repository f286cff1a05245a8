"""Captions from a trained model, the pretrained captioner, or any captioner of clips."""

from pipeline.captioning.clips import UnreadableFile
from pipeline.captioning.loading import load_model

__all__ = ["UnreadableFile", "load_model"]
