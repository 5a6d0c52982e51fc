"""Faults of the host under context parallelism."""
