"""Faults in how a draft is put together."""
