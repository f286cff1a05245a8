"""The index of shots, and its search."""
