"""Our own forward pass of BLIP, for inference only."""
