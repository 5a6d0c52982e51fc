"""Under PCP, a rank encodes an image only once one of its own rows lies in it.

It forgets to look when it has as many rows as the batch has tokens, as in a chunk of two. The
scheduler had the image encoded a chunk earlier, so the engine dies on a miss in the encoder's cache.
Here every rank encodes what the scheduler asks for.
"""

from collections.abc import Callable

from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner, ScheduledStep

RELIES_ON = (
    "vllm_ascend.worker.pcp_utils:PCPManager.maybe_localize_scheduler_output_for_mm_preprocess",
)


def is_needed(config: VllmConfig) -> bool:
    return config.model_config.is_multimodal_model and traits.splits_prompts(config)


def apply_to_runner(runner: Runner) -> None:
    around(runner.pcp_manager, "maybe_localize_scheduler_output_for_mm_preprocess", _as_scheduled)


def _as_scheduled(
    stock: Callable[..., object], scheduler_output: ScheduledStep, **own_rows: object
) -> object:
    to_encode = scheduler_output.scheduled_encoder_inputs
    undo = stock(scheduler_output, **own_rows)
    scheduler_output.scheduled_encoder_inputs = to_encode
    return undo
