"""From texts to boxes: a detector proposes, and the second look checks."""
