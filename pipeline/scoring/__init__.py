"""Caption metrics, with the figures that pycocoevalcap gives."""
