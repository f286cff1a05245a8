"""The captioners, one file a paper. `registry` describes them without importing torch."""
