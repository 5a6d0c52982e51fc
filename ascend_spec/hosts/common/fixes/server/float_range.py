"""The front end admits penalties and biases that turn a request's float32 logits into NaN.

Here they get HTTP 400.
"""

from collections.abc import Iterator

import numpy as np
from vllm.engine.protocol import EngineClient
from vllm.sampling_params import SamplingParams

from ascend_spec.hosts.common.fixes.server._refusing import Cause, refuse

RELIES_ON = ("vllm.v1.engine.input_processor:InputProcessor._validate_params",)

_TINY, _MAX = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def apply_to_client(engine: EngineClient) -> None:
    refuse(engine, _causes)


def _causes(params: SamplingParams) -> Iterator[Cause]:
    if not params.temperature <= _MAX:
        yield "temperature", f"must be a finite float32, got {params.temperature}"
    if not _TINY <= params.repetition_penalty <= _MAX:
        yield "repetition_penalty", f"must be a positive float32, got {params.repetition_penalty}"
    if not all(bias <= _MAX for bias in (params.logit_bias or {}).values()):
        yield "logit_bias", "must hold no NaN and no positive infinity"
