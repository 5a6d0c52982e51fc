"""Speculative decoding for vLLM on Ascend NPUs."""
