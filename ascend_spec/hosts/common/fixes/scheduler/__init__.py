"""Faults of both hosts' schedulers."""
