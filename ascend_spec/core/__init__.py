"""The drafter itself: plain tensors and integers, with no knowledge of the host."""
