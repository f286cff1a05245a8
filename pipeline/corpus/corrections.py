"""The marker of a cache of shards."""

CORRECTED_FILE = ".decoding-2"
