"""Under lm-head TP, logits take a collective of several data-parallel ranks.

For `prompt_logprobs`, one rank computes logits that the others do not, and all of them hang or
die. So the front end refuses that parameter by name.
"""

from collections.abc import Iterator

from vllm.config import VllmConfig
from vllm.engine.protocol import EngineClient
from vllm.sampling_params import SamplingParams

from ascend_spec.hosts.common.fixes.server._refusing import Cause, refuse

RELIES_ON = ("vllm.v1.engine.input_processor:InputProcessor._validate_params",)


def is_needed(config: VllmConfig) -> bool:
    split = config.additional_config.get("finegrained_tp_config") or {}
    return split.get("lmhead_tensor_parallel_size", 0) > 1


def apply_to_client(engine: EngineClient) -> None:
    refuse(engine, _causes)


def _causes(params: SamplingParams) -> Iterator[Cause]:
    if params.prompt_logprobs is not None:
        yield (
            "prompt_logprobs",
            "and echo with logprobs are not supported with lmhead_tensor_parallel_size",
        )
