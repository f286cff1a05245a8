"""Data sets: their readers, the corpus that they all yield, tokens, the vocabulary and the demo."""
