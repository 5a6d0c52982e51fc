"""Each kind of attention turns a position's buffers into the host's metadata."""
