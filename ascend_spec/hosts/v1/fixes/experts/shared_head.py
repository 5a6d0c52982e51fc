"""Under lm-head TP, logits take a collective of several data-parallel ranks.

For `prompt_logprobs`, one rank computes logits that the others do not, and all of them hang or
die. So the front end refuses that parameter by name.
"""

from collections.abc import Callable

from vllm.config import VllmConfig
from vllm.engine.protocol import EngineClient
from vllm.exceptions import VLLMValidationError

from ascend_spec.hosts.common.wrapping import around

RELIES_ON = ("vllm.v1.engine.input_processor:InputProcessor._validate_params",)


def is_needed(config: VllmConfig) -> bool:
    split = config.additional_config.get("finegrained_tp_config") or {}
    return bool(split.get("lmhead_tensor_parallel_size"))


def apply_to_client(engine: EngineClient) -> None:
    around(engine.input_processor, "_validate_params", _refuse_prompt_logprobs)


def _refuse_prompt_logprobs(stock: Callable[..., None], params: object, tasks: object) -> None:
    if getattr(params, "prompt_logprobs", None) is not None:
        raise VLLMValidationError(
            "prompt_logprobs, and echo with logprobs, are not supported with "
            "lmhead_tensor_parallel_size.",
            parameter="prompt_logprobs",
        )
    stock(params, tasks)
