"""What users keep: its records, and how its files are written and read."""
