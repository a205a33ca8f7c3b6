"""Captioning under forced attention."""
