"""Faults of the host with MLA and sparse attention."""
