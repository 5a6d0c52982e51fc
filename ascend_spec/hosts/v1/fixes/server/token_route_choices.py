"""With `n` above 1, `/inference/v1/generate` works only if the choices keep in step.

A whole answer has just the choices that ended last, and a stream fails unless its first delta has
them all. Speculation lets each choice go at its own pace. Here every result lists every choice.
"""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from vllm.engine.protocol import EngineClient
from vllm.outputs import CompletionOutput, RequestOutput
from vllm.sampling_params import RequestOutputKind, SamplingParams

from ascend_spec.hosts.common.wrapping import around

RELIES_ON = (
    "vllm.v1.engine.async_llm:AsyncLLM.generate",
    "vllm.entrypoints.serve.disagg.serving:ServingTokens.serve_tokens",
    "vllm.entrypoints.serve.disagg.serving:ServingTokens.serve_tokens_full_generator",
    "vllm.entrypoints.serve.disagg.serving:ServingTokens.serve_tokens_stream_generator",
)

Results = AsyncGenerator[RequestOutput, None]
ROUTE_PREFIX = "generate-tokens-"  # of the names that this route gives its requests


def apply_to_client(engine: EngineClient) -> None:
    if hasattr(engine, "generate"):  # an offline engine has no routes
        around(engine, "generate", _generate)


def _generate(
    stock: Callable[..., Results],
    prompt: object,
    sampling_params: SamplingParams,
    request_id: str,
    **options: object,
) -> Results:
    results = stock(prompt, sampling_params, request_id, **options)
    if sampling_params.n > 1 and request_id.startswith(ROUTE_PREFIX):
        return _with_every_choice(results, sampling_params)
    return results


async def _with_every_choice(results: Results, params: SamplingParams) -> Results:
    nothing_yet = {index: CompletionOutput(index, "", [], None, None) for index in range(params.n)}
    choices = nothing_yet
    async with aclosing(results):
        async for result in results:
            earlier = nothing_yet if params.output_kind == RequestOutputKind.DELTA else choices
            choices = earlier | {choice.index: choice for choice in result.outputs}
            result.outputs = list(choices.values())
            yield result
