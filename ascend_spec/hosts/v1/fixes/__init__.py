"""Corrections that only vllm-ascend 0.23 needs. hosts/common/fixes finds and applies them."""

from ascend_spec.hosts.common.fixes import FILES, apply_to_models, apply_to_runner, by_name

__all__ = ["FILES", "apply_to_models", "apply_to_runner", "by_name"]
