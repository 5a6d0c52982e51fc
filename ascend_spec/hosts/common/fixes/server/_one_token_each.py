"""Hands the front end a step's tokens one at a time, as it gets them without speculation."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace
from vllm.v1.engine import EngineCoreOutput
from vllm.v1.engine.output_processor import OutputProcessor, RequestState
from vllm.v1.metrics.stats import IterationStats

from ascend_spec.hosts.common.wrapping import around

# The fields of an output that must come once. vLLM 0.23 lacks some of them.
_OF_THE_PROMPT, _OF_THE_END = (
    {name: None for name in names if name in EngineCoreOutput.__struct_fields__}
    for names in (
        ("new_prompt_logprobs_tensors", "prompt_token_id_logprobs", "events", "prefill_stats"),
        (
            "finish_reason",
            "stop_reason",
            "kv_transfer_params",
            "ec_transfer_params",
            "spec_decode_metrics",
        ),
    )
)


def split_steps(processor: OutputProcessor, applies_to: Callable[[RequestState], bool]) -> None:
    def pieces(outputs: list[EngineCoreOutput]) -> Iterator[EngineCoreOutput]:
        for output in outputs:
            state, count = (
                processor.request_states.get(output.request_id),
                len(output.new_token_ids),
            )
            if count > 1 and state is not None and applies_to(state):
                yield from (_piece(output, index) for index in range(count))
            else:
                yield output

    def process(
        stock: Callable[..., object],
        outputs: list[EngineCoreOutput],
        engine_core_timestamp: float | None = None,
        iteration_stats: IterationStats | None = None,
        *others: object,
        **named: object,
    ) -> object:
        result = stock(
            list(pieces(outputs)), engine_core_timestamp, iteration_stats, *others, **named
        )
        if iteration_stats is not None:  # the latency metric stays one of steps
            gaps = iteration_stats.inter_token_latencies_iter
            gaps[:] = filter(None, gaps)
        return result

    around(processor, "process_outputs", process)


def _piece(output: EngineCoreOutput, index: int) -> EngineCoreOutput:
    """The first piece carries what concerns the prompt, and the last what concerns the end."""
    tokens, logprobs, experts = output.new_token_ids, output.new_logprobs, output.routed_experts
    piece = replace(output, new_token_ids=[tokens[index]])
    if logprobs is not None:
        piece.new_logprobs = logprobs.slice_request(index, 1)
    if experts is not None:  # a row a token, after any rows of the prompt
        end = len(experts) - len(tokens) + index + 1
        piece.routed_experts = experts[end - 1 if index else 0 : end]
    if (masks := getattr(output, "new_sampling_mask", None)) is not None:
        piece.new_sampling_mask = masks.slice_request(index, 1)  # type: ignore[attr-defined]
    if index > 0:
        piece = replace(piece, **_OF_THE_PROMPT)
    return piece if index == len(tokens) - 1 else replace(piece, **_OF_THE_END)
