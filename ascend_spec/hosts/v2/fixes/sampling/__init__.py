"""Faults in how the host samples and verifies."""
