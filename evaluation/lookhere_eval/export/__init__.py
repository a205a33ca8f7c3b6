"""Turning the lines of `annotate` and `audit` into what the next tool reads."""
