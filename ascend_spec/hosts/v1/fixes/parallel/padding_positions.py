"""A split prompt is padded to a multiple of 2 * pcp_size, and the padding counts on past its end.

Near the model's longest context, those positions lie outside the rotary table. Padding rows are
thrown away, so they may as well repeat the last real position.
"""

from collections.abc import Callable

import numpy as np

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = ("vllm_ascend.worker.pcp_utils:PCPManager.update_tokens_for_pcp",)

is_needed = traits.splits_prompts


def apply_to_runner(runner: Runner) -> None:
    around(runner.pcp_manager, "update_tokens_for_pcp", _keep_within_chunk)


def _keep_within_chunk(
    stock: Callable[..., tuple[np.ndarray, np.ndarray]], scheduled: np.ndarray, arange: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    local_rows, offsets = stock(scheduled, arange)
    return local_rows, np.minimum(offsets, np.repeat(scheduled - 1, local_rows))
