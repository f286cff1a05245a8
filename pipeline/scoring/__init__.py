"""Caption metrics, whose scores equal those of pycocoevalcap."""
