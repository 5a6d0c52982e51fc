"""With `--enable-return-routed-experts`, the draft's experts are recorded as the target's.

The host files each layer's choice under its number, and Qwen's MTP layer is number 0 again.
"""

from collections.abc import Callable

from vllm.config import VllmConfig

from ascend_spec.hosts.common.layers import draft_modules
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = ("vllm_ascend.worker.model_runner_v1:NPUModelRunner._bind_routed_experts_capturer",)


def is_needed(config: VllmConfig) -> bool:
    return config.model_config.enable_return_routed_experts


def apply_to_models(runner: Runner) -> None:
    def to_the_target_alone(stock: Callable[..., None], *capturer: object) -> None:
        stock(*capturer)
        for layer in draft_modules(runner):
            vars(layer).pop("_ascend_routed_experts_capturer", None)

    around(runner, "_bind_routed_experts_capturer", to_the_target_alone)
