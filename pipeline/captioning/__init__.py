"""Captions for a user's own files, from a model's folder alone."""

from pipeline.captioning.model import TrainedModel, UnreadableFile, load_model

__all__ = ["TrainedModel", "UnreadableFile", "load_model"]
