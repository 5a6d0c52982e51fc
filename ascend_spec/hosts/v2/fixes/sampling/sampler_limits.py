"""The front end admits requests that overflow the worker's tables, and that kills the engine.

Here they get HTTP 400.
"""

from collections.abc import Iterator

import numpy as np
from vllm.engine.protocol import EngineClient
from vllm.sampling_params import SamplingParams
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.worker.gpu.sample import logit_bias as tables

from ascend_spec.hosts.common.fixes.server._refusing import Cause, refuse

RELIES_ON = (
    "vllm.v1.engine.input_processor:InputProcessor._validate_params",
    "vllm.v1.worker.gpu.sample.logit_bias:LogitBiasState.add_request",
    "vllm.v1.worker.gpu.sample.states:SamplingStates.add_request",
    "vllm.v1.worker.gpu.states:RequestState.add_request",
)

_SEEDS, _LENGTHS = np.iinfo(np.int64), np.iinfo(np.int32)


def apply_to_client(engine: EngineClient) -> None:
    refuse(engine, lambda params: _causes(params, engine.input_processor))


def _causes(params: SamplingParams, inputs: InputProcessor) -> Iterator[Cause]:
    for name, tokens, limit in (
        ("allowed_token_ids", params.allowed_token_ids, tables.MAX_NUM_ALLOWED_TOKEN_IDS),
        ("logit_bias", params.logit_bias, tables.MAX_NUM_LOGIT_BIAS_TOKENS),
    ):
        if len(tokens or ()) > limit:
            yield name, f"may hold {limit} tokens at most, got {len(tokens)}"  # type: ignore[arg-type]
    if params.min_tokens and _stop_count(params, inputs) > (limit := tables.MAX_NUM_STOP_TOKEN_IDS):
        yield "stop_token_ids", f"and the model's end tokens may be {limit} at most with min_tokens"
    last_seed = _SEEDS.max - (params.n - 1)  # each further choice takes the next one
    if params.seed is not None and not _SEEDS.min <= params.seed <= last_seed:
        yield "seed", f"must lie between {_SEEDS.min} and {last_seed}, got {params.seed}"
    if (params.max_tokens or 0) > (limit := _LENGTHS.max - inputs.model_config.max_model_len):
        yield "max_tokens", f"may be {limit} at most, got {params.max_tokens}"


def _stop_count(params: SamplingParams, inputs: InputProcessor) -> int:
    """The front end adds the model's end tokens only after its checks."""
    own = params.clone()
    own._all_stop_token_ids = set(params.all_stop_token_ids)  # a clone may be shallow
    own.update_from_generation_config(
        inputs.generation_config_fields, inputs.renderer.get_eos_token_id()
    )
    return len(own.all_stop_token_ids)
