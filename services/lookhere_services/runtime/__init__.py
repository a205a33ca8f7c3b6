"""What every service shares: scheduling, caching and the server."""
