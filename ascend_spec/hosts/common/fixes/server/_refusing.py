"""Adds to the front end's checks of a request's sampling parameters."""

from collections.abc import Callable, Iterable

from vllm.engine.protocol import EngineClient
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams

from ascend_spec.hosts.common.wrapping import around

Cause = tuple[str, str]  # the parameter, and the rest of a sentence about it


def refuse(engine: EngineClient, causes: Callable[[SamplingParams], Iterable[Cause]]) -> None:
    """The first cause becomes HTTP 400."""

    def validate(stock: Callable[..., object], params: object, tasks: object) -> object:
        if isinstance(params, SamplingParams):
            for name, cause in causes(params):
                raise VLLMValidationError(f"{name} {cause}.", parameter=name)
        return stock(params, tasks)

    around(engine.input_processor, "_validate_params", validate)
