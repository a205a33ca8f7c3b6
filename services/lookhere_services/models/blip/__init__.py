"""Our own forward pass of BLIP, as a captioner and as an answerer."""
