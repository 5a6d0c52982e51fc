"""The mask for verifying drafts assumes that tokens alternate between ranks one at a time.

It is wrong for any other interleave, and hides nothing from a query that precedes the rank's
first key. A query must see exactly the keys up to and including its own.
"""

import numpy as np
import torch

from ascend_spec.hosts.v1.batch import kv_layout
from ascend_spec.hosts.v1.host_types import Runner

WRITTEN_FOR = {
    "vllm_ascend.worker.pcp_utils:PCPManager.generate_mtp_attention_mask_for_decode": "df5c03ff",
}


def is_needed(runner: Runner) -> bool:
    return runner.use_cp


def apply_to_runner(runner: Runner) -> None:
    manager, layout = runner.pcp_manager, kv_layout(runner, group=0)

    def mask_for_decode(computed: list[int], scheduled: np.ndarray) -> torch.Tensor:
        mask = manager.dcp_mtp_attn_mask.np[: len(computed)]  # [requests, K + 1, keys]
        _, rows, keys = mask.shape
        visible = layout.local_lengths(np.add.outer(computed, np.arange(1, rows + 1)))
        np.greater_equal(np.arange(keys), visible[..., None], out=mask)
        return torch.from_numpy(mask)

    manager.generate_mtp_attention_mask_for_decode = mask_for_decode
