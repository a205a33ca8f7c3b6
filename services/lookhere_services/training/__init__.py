"""Training the study's two models."""
