"""Corrections that only vllm-ascend 0.23 needs. hosts/common/fixing.py finds and applies them."""
