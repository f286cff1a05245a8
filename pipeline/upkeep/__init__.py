"""Looking after a work folder: what commands did in it, its state, and what can be freed."""
