"""A second model looks at each region, to name it and to check what is said of it."""
