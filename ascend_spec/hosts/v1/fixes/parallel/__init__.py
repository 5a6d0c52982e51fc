"""Faults of the host under context and data parallelism."""
