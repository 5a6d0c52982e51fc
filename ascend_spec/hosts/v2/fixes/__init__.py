"""Corrections that only vllm-ascend 0.35 needs. hosts/common/fixes finds and applies them."""
