"""Adapters, one for each line of vllm-ascend."""
