"""Choosing among drawn captions the one that people's captions would most likely agree with."""
