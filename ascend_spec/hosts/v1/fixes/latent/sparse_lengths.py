"""Under async scheduling, the runner's lengths on the CPU still count the last rejected drafts.

It corrects them for the backends that read them, and sparse attention does not. Our drafter does.
"""

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = ("vllm_ascend.worker.model_runner_v1:NPUModelRunner._correct_optimistic_seq_lens_cpu",)

is_needed = traits.is_sparse


def apply_to_runner(runner: Runner) -> None:
    runner._needs_seq_lens_cpu_sync = True
