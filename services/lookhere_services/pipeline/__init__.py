"""What is done with a request's targets, step by step. It knows roles, and no model."""
