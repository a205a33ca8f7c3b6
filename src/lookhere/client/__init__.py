"""Calling the services: the clients, their channels, and the splitting of large calls."""
