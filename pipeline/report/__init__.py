"""The report: one page about a run, its score table in other forms, and runs side by side."""
