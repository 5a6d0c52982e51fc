"""Under lm-head TP, logits take a collective of several data-parallel ranks.

For `prompt_logprobs`, one rank computes logits that the others do not, and all of them hang or
die. So the front end refuses that parameter by name.
"""

from collections.abc import Callable

from vllm.engine.protocol import EngineClient
from vllm.exceptions import VLLMValidationError

from ascend_spec.hosts.common.wrapping import around

WRITTEN_FOR = {
    "vllm.v1.engine.input_processor:InputProcessor._validate_params": "33c1d6f3",
}


def apply_to_client(engine: EngineClient) -> None:
    split = engine.vllm_config.additional_config.get("finegrained_tp_config") or {}
    if split.get("lmhead_tensor_parallel_size"):
        around(engine.input_processor, "_validate_params", _refuse_prompt_logprobs)


def _refuse_prompt_logprobs(stock: Callable[..., None], params: object, tasks: object) -> None:
    if getattr(params, "prompt_logprobs", None) is not None:
        raise VLLMValidationError(
            "prompt_logprobs, and echo with logprobs, are not supported with "
            "lmhead_tensor_parallel_size.",
            parameter="prompt_logprobs",
        )
    stock(params, tasks)
