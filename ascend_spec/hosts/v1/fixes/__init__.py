"""Corrections to faults of vLLM and vllm-ascend 0.23.0 themselves, one a file.

Each changes one runner's or one scheduler's own objects, so an engine with the plugin off is left
as it is. docs/host-faults.md lists them.
"""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ascend_spec.hosts.v1.fixes import (
    draft_slots,
    empty_shard,
    gather_buffers,
    grammar_end,
    grammar_switch,
    lookahead_blocks,
    minimum_length,
    padding_positions,
    penalty_drafts,
    penalty_rows,
    placeholder_drafts,
    prompt_as_decode,
    prompt_logprobs,
    ragged_decode,
    short_chunks,
    stale_results,
    synthetic_acceptance,
    unmasked_drafts,
    verify_mask,
    zeroed_positions,
)

_SCHEDULER_FIXES = [grammar_end, grammar_switch, lookahead_blocks, placeholder_drafts]
_SCHEDULER_FIXES += [stale_results, unmasked_drafts]


def apply_to_runner(runner: Any) -> None:
    """Call once the KV cache exists, and before any graph is captured."""
    for fix in _runner_fixes(runner):
        fix.apply_to_runner(runner)


def apply_to_scheduler(scheduler: Any) -> None:
    for fix in _SCHEDULER_FIXES:
        fix.apply_to_scheduler(scheduler)


def _runner_fixes(runner: Any) -> Iterator[ModuleType]:
    yield from (minimum_length, penalty_drafts, penalty_rows, prompt_as_decode, unmasked_drafts)
    if runner.speculative_config.rejection_sample_method == "synthetic":
        yield synthetic_acceptance
    if runner.use_cp:
        yield from (draft_slots, empty_shard, ragged_decode, short_chunks, verify_mask)
    if runner.pcp_size > 1:
        yield from (gather_buffers, padding_positions, prompt_logprobs, zeroed_positions)
