"""Answers for people: with their premises checked, the thing that shows them, and a caption."""
