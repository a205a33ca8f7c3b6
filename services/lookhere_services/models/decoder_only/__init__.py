"""Decoder-only vision-language models, run by transformers' own code."""
