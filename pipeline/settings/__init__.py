"""Settings: what there are, the presets, and how their layers are resolved."""
