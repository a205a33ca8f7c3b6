"""Scores that both training and evaluation use."""
