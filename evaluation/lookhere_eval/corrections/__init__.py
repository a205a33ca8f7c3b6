"""Writing a reviewer's decisions back: a copy of the data set in which only they differ."""
