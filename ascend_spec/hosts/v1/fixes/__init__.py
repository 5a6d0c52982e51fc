"""Corrections to faults of vllm-ascend 0.23.0 itself, one a file.

Each changes one runner's own objects, so an engine with the plugin off is left as it is.
docs/context-parallel.md lists them.
"""

from typing import Any

from ascend_spec.hosts.v1.fixes import (
    draft_slots,
    empty_shard,
    gather_buffers,
    padding_positions,
    prompt_as_decode,
    prompt_logprobs,
    ragged_decode,
    verify_mask,
)

CONTEXT_PARALLEL = [draft_slots, empty_shard, prompt_as_decode, ragged_decode, verify_mask]
SPLIT_PREFILL = [gather_buffers, padding_positions, prompt_logprobs]


def apply(runner: Any) -> None:
    """Call once the KV cache exists, and before any graph is captured."""
    needed = CONTEXT_PARALLEL if runner.use_cp else []
    for fix in needed + (SPLIT_PREFILL if runner.pcp_size > 1 else []):
        fix.apply(runner)
