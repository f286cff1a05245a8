"""A generated task for each paper, on which its idea is needed, and a control on which it cannot help."""
