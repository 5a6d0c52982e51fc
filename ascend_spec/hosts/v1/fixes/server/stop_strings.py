"""The front end looks for stop strings once a step, and a step can now bring several tokens.

The ids, logprobs and usage then run on past the stop, and a later string wins if it is listed
first. Here it looks after each token, and so drops those that follow a stop.
"""

from vllm.engine.protocol import EngineClient
from vllm.v1.engine.detokenizer import BaseIncrementalDetokenizer
from vllm.v1.engine.output_processor import RequestState

from ascend_spec.hosts.common.fixes.server._one_token_each import split_steps

RELIES_ON = (
    "vllm.v1.engine.output_processor:OutputProcessor.process_outputs",
    "vllm.v1.engine.detokenizer:BaseIncrementalDetokenizer.update",
)


def apply_to_client(engine: EngineClient) -> None:
    split_steps(engine.output_processor, _has_stop_strings)  # type: ignore[attr-defined]


def _has_stop_strings(state: RequestState) -> bool:
    return isinstance(state.detokenizer, BaseIncrementalDetokenizer) and bool(
        state.detokenizer.stop
    )
