"""Segment Anything, which outlines things."""
