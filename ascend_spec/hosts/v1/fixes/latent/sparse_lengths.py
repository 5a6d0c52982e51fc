"""Under async scheduling, the runner's lengths on the CPU still count the last rejected drafts.

It corrects them for the backends that read them, and sparse attention does not. Our drafter does.
"""

from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits, who_drafts
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = ("vllm_ascend.worker.model_runner_v1:NPUModelRunner._correct_optimistic_seq_lens_cpu",)


def is_needed(config: VllmConfig) -> bool:
    return traits.is_sparse(config) and who_drafts.we_do(config)


def apply_to_runner(runner: Runner) -> None:
    runner._needs_seq_lens_cpu_sync = True
