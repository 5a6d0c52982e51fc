"""Faults of both hosts' front end."""
