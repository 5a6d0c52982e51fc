"""Keys share their memory with recurrent states, so a new block of keys holds an old state's bits.

Halves of a float32 state can read as NaN, and the draft's attention reaches over unwritten keys,
which it masks. The host clears new blocks for EAGLE3 alone. Here it does so for every draft.
"""

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = ("vllm_ascend.worker.model_runner_v1:NPUModelRunner._init_kv_zero_meta",)

is_needed = traits.has_delta_states


def apply_to_runner(runner: Runner) -> None:
    runner._init_kv_zero_meta()
