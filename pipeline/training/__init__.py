"""Training a captioner, link by link."""
