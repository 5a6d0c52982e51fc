"""With a block draft."""
