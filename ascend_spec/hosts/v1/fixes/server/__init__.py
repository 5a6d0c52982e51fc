"""Faults of the host's front end."""
