"""The two networks of the original study, their image encoder and their checkpoints."""
