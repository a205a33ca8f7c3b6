"""One folder for each model family, and the parts that they may share."""
