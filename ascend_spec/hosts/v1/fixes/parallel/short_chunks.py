"""On a decode node, the sharded backend takes any leading row of up to K + 1 tokens for a decode.

The runner takes a prompt's short chunk for a prefill, and lays its rows and mask out as one.
Decode attention is right for any short row, so the runner is given the backend's rule.
Sharded MLA would also take each such row for a request, if no request of the batch has a cache yet.
"""

import numpy as np
from numpy.typing import ArrayLike

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.v1.fixes.seams import mark_decodes_as_verifying
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = ("vllm_ascend.worker.pcp_utils:PCPManager.classify_decode_request_mask",)

is_needed = traits.splits_context


def apply_to_runner(runner: Runner) -> None:
    if runner.pcp_manager.pd_decode_recompute_scheduler_enabled:
        runner.pcp_manager.classify_decode_request_mask = _leading_short_rows
        mark_decodes_as_verifying(runner)


def _leading_short_rows(
    scheduled: ArrayLike, computed: ArrayLike, prompt_lengths: ArrayLike, limit: int
) -> np.ndarray:
    return np.logical_and.accumulate(np.asarray(scheduled) <= limit)
