"""A side stream counts the accepted tokens, and the next step rearranges the batch without waiting.

Under sync scheduling, the counts then land in rows that have been given to other requests. With
prefix caching, that stream also moves states, by a block table that the next step overwrites.
"""

from collections.abc import Callable

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner, ScheduledStep

RELIES_ON = (
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._update_states",
    "vllm.v1.worker.gpu_model_runner:GPUModelRunner._update_states_after_model_execute",
)

is_needed = traits.rolls_states_back


def apply_to_runner(runner: Runner) -> None:
    def wait_first(stock: Callable[[ScheduledStep], object], step: ScheduledStep) -> object:
        if not runner.use_async_scheduling:
            runner.num_accepted_tokens_event.synchronize()
        elif runner.cache_config.mamba_cache_mode == "align":
            runner.num_accepted_tokens_event.wait()  # the device waits, and the host goes on
        return stock(step)

    around(runner, "_update_states", wait_first)
