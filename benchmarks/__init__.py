"""Measurements of speed, scale and endurance. docs/speed.md says how to run them."""
