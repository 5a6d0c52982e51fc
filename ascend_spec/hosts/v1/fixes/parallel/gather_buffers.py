"""The buffers that index the rows gathered from all ranks are sized by the token budget.

Every rank computes every decode row, so those are gathered pcp_size times. A batch that fills the
budget while other requests decode then overruns the buffers.
"""

import numpy as np
import torch

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = ("vllm_ascend.worker.pcp_utils:PCPManager.__init__",)

is_needed = traits.splits_prompts


def apply_to_runner(runner: Runner) -> None:
    manager = runner.pcp_manager
    repeated_rows = (runner.pcp_size - 1) * runner.max_num_reqs * runner.decode_threshold
    size = len(manager.sample_slot_mapping) + repeated_rows
    manager.pcp_allgather_restore_idx = runner._make_buffer(size, dtype=torch.int64)
    manager.pcp_unpad_mask_cpu_tensor = torch.ones(size, dtype=torch.bool)
    manager.pcp_unpad_mask_cpu = manager.pcp_unpad_mask_cpu_tensor.numpy()
    manager.pcp_padded_slot_mapping_list = [
        slots.new_full((size,), -1) for slots in manager.pcp_padded_slot_mapping_list
    ]
    runner.arange_np = np.arange(max(size, len(runner.arange_np)), dtype=runner.arange_np.dtype)
