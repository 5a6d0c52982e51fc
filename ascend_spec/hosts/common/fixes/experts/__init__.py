"""Faults of the host with mixture-of-experts models, and with their kinds of parallelism."""
