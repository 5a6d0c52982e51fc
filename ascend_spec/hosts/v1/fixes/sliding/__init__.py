"""Faults with targets that have sliding-window attention."""
