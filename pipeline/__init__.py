"""The work of each stage, as plain functions."""
