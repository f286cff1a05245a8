"""Turning media files into the frames that extractors ask for."""
