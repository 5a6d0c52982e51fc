"""Faults with targets that take images."""
