"""The sizes past which annotations are refused. docs/data.md lists them."""

MOST_ANNOTATION_BYTES = 2**30  # of one file; a workbook counts unpacked
MOST_CAPTION_CHARACTERS = 10_000
MOST_ID_CHARACTERS = 1_000
