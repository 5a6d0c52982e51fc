"""The mask for verifying drafts assumes that tokens alternate between ranks one at a time.

It is wrong for any other interleave, and hides nothing from a query that precedes the rank's
first key. A query must see exactly the keys up to and including its own.
"""

import numpy as np
import torch
from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.v1.batch import kv_layout
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = ("vllm_ascend.worker.pcp_utils:PCPManager.generate_mtp_attention_mask_for_decode",)


def is_needed(config: VllmConfig) -> bool:
    return traits.splits_context(config) and traits.speculates(config)


def apply_to_runner(runner: Runner) -> None:
    manager, layout = runner.pcp_manager, kv_layout(runner, group=0)

    mask = manager.dcp_mtp_attn_mask.np  # [requests, K + 1, keys], true where a key is hidden
    _, rows, keys = mask.shape
    mask[:] = False
    shown = np.full(mask.shape[:2], keys)  # each row is false up to here, and true from here on

    def mask_for_decode(computed: list[int], scheduled: np.ndarray) -> torch.Tensor:
        """Moves each row's edge, which in a steady step is a few keys on from where it was."""
        count = len(computed)
        visible = layout.local_lengths(np.add.outer(computed, np.arange(1, rows + 1)))
        edges = zip(shown[:count].ravel().tolist(), visible.ravel().tolist(), strict=True)
        for row, (old, new) in zip(mask.reshape(-1, keys), edges, strict=False):
            row[min(old, new) : max(old, new)] = new < old
        shown[:count] = visible
        return torch.from_numpy(mask[:count])

    manager.generate_mtp_attention_mask_for_decode = mask_for_decode
