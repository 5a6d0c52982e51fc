"""Corrections that only vllm-ascend 0.35 needs. hosts/common/fixing.py finds and applies them."""
