"""Answering questions, with the attention behind each answer."""
