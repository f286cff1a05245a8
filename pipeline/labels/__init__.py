"""Labels that are derived from captions."""
