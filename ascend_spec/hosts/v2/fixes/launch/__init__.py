"""Faults that follow from the flags of a launch."""
