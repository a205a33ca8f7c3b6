"""TorchServe as an optional host for the same engines. Upstream is archived."""
