"""Faults of both hosts with sliding-window attention."""
