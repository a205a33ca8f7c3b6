"""Measurements of speed, scale and endurance. docs/speed.md says how to run them."""

import os

# Ray forks to start its daemons, and gRPC's fork handlers can abort such a child before it execs.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
