"""Frozen networks that turn pixels into features."""
