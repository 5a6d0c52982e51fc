"""Corrections that only vllm-ascend 0.35 needs. hosts/common/fixes finds and applies them."""

from ascend_spec.hosts.common.fixes import FILES, by_name

__all__ = ["FILES", "by_name"]
