"""The long jobs, `annotate` and `evaluate`: they call the services and write records."""
