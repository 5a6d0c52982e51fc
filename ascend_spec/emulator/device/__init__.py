"""The device itself: memory, streams, graphs and collectives. It knows nothing of the host."""
