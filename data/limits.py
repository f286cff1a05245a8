"""Size limits on annotations. docs/data.md lists them."""

MAX_ANNOTATION_BYTES = 2**30  # This applies to each file. A workbook is measured unpacked.
MAX_CAPTION_CHARACTERS = 10_000
MAX_ID_CHARACTERS = 1_000
