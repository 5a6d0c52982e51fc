"""Under speculation, the host's samplers refuse, ignore or miscount many sampling parameters.

They also let one request's parameters reach another. So hosts/v1/verifier samples in their place,
and the front end admits what that can honour.
"""

from collections.abc import Callable

from vllm.engine.protocol import EngineClient
from vllm.sampling_params import SamplingParams

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1 import verifier
from ascend_spec.hosts.v1.host_types import Runner
from ascend_spec.hosts.v1.verifier import refusals

RELIES_ON = (
    *verifier.RELIES_ON,
    "vllm.v1.engine.input_processor:InputProcessor._validate_params",
    "vllm.sampling_params:SamplingParams._validate_spec_decode",
)

is_needed = refusals.we_verify


def apply_to_client(engine: EngineClient) -> None:
    inputs, vocab = engine.input_processor, engine.model_config.get_vocab_size()
    inputs.speculative_config = None  # it reads this only to refuse min_p and logit_bias

    def validate(stock: Callable[..., None], params: object, tasks: object) -> None:
        if isinstance(params, SamplingParams):
            refusals.check_request(params, vocab)
        stock(params, tasks)

    around(inputs, "_validate_params", validate)


def apply_to_runner(runner: Runner) -> None:
    verifier.apply_to_runner(runner)
