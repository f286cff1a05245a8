"""What a command will do: its configuration, its stages' fingerprints, and the dry run."""
