"""Faults of both hosts' rotary tables."""
