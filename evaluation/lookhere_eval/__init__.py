"""Experiments over Ray, and their metrics and reports."""
