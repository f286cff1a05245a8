"""The captioners, with one file for each paper. `registry` describes them without importing torch."""
