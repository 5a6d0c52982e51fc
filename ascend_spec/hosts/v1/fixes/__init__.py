"""Corrections that only vllm-ascend 0.23 needs. hosts/common/fixes finds and applies them."""
