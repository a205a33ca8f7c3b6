"""Tying each thing that a caption mentions to its place in the photo."""
