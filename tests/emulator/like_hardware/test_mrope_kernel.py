"""The host's Triton kernel keeps the same test as the emulator's stand-in for it."""

import vllm_ascend.ops  # noqa: F401  # defines torch.ops.vllm.*
from vllm_ascend.ops.triton import triton_utils

from tests.emulator.test_multimodal_ops import seeded, test_the_fused_split_norm_and_mrope

__all__ = ["seeded", "test_the_fused_split_norm_and_mrope"]

triton_utils.init_device_properties_triton()
