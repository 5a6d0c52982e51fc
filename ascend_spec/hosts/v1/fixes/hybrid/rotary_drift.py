"""Under async scheduling, a target with M-RoPE can turn its tokens as if no draft had been rejected.

The runner uploads its optimistic lengths, so that the device can take the excess off the positions.
It then corrects those lengths in place, perhaps before the upload has run. Here it uploads a copy.
"""

from collections.abc import Callable

from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = ("vllm_ascend.worker.model_runner_v1:NPUModelRunner._prepare_inputs",)


def is_needed(config: VllmConfig) -> bool:
    return config.model_config.uses_mrope and traits.schedules_ahead(config)


def apply_to_runner(runner: Runner) -> None:
    def from_a_copy(stock: Callable[..., object], *args: object) -> object:
        batch = runner.input_batch
        lengths = batch.num_computed_tokens_cpu_tensor
        batch.num_computed_tokens_cpu_tensor = lengths.clone().pin_memory()
        try:
            return stock(*args)
        finally:
            batch.num_computed_tokens_cpu_tensor = lengths

    around(runner, "_prepare_inputs", from_a_copy)
