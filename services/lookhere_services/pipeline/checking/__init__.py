"""Captions that say only what a second model has seen: the captioner proposes, and it checks."""
