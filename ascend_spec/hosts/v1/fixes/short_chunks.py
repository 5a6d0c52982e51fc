"""On a decode node, the sharded backend takes any leading row of up to K + 1 tokens for a decode.

The runner takes a prompt's short chunk for a prefill, and lays its rows and mask out as one.
Decode attention is right for any short row, so the runner is given the backend's rule.
"""

from typing import Any

import numpy as np


def apply_to_runner(runner: Any) -> None:
    if runner.pcp_manager.pd_decode_recompute_scheduler_enabled:
        runner.pcp_manager.classify_decode_request_mask = _leading_short_rows


def _leading_short_rows(scheduled: Any, computed: Any, prompt_lengths: Any, limit: int) -> Any:
    return np.logical_and.accumulate(np.asarray(scheduled) <= limit)
