"""Short programs that the docs refer to and the tests run."""
