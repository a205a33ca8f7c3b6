"""Figures, as pure functions of text and records."""
