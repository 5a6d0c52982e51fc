"""The torch_npu ops of the Llama and Qwen paths. Importing this package defines them."""

from ascend_spec.emulator.ops import attention, kv_cache, layers, registry

__all__ = ["attention", "kv_cache", "layers", "registry"]
