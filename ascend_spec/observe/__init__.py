"""Offline engines, and what is seen inside them, for the tools and the tests alike.

`session` runs in an engine's own process, and `taps`, `tracer` and `meter` in its workers.
"""
