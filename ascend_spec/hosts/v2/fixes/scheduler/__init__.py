"""Faults of the host's schedulers."""
