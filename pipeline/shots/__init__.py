"""Finds a video's shots and measures them, from one pass over small frames."""
