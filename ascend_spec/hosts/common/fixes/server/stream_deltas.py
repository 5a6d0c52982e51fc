"""What a stream says depends on how its tokens are grouped into deltas.

A step's tokens make one delta, and so do all that arrive while the server is busy. The parsers of
reasoning and of tool calls then lose text around their markers. Where two choices' deltas are
merged, one loses its prompt's logprobs, and `echo` fails. Here each token is a delta, unless
`--stream-interval` asks for more, and none are merged.
"""

from collections import deque
from collections.abc import Awaitable, Callable

from vllm.engine.protocol import EngineClient
from vllm.outputs import RequestOutput
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.output_processor import RequestOutputCollector, RequestState
from vllm.v1.engine.parallel_sampling import ParentRequest

from ascend_spec.hosts.common.fixes.server._one_token_each import split_steps
from ascend_spec.hosts.common.wrapping import around

RELIES_ON = (
    "vllm.v1.engine.output_processor:OutputProcessor.process_outputs",
    "vllm.v1.engine.output_processor:OutputProcessor.add_request",
    "vllm.v1.engine.output_processor:RequestOutputCollector.put",
    "vllm.v1.engine.output_processor:RequestOutputCollector.get",
    "vllm.v1.engine.output_processor:RequestOutputCollector.get_nowait",
)


def apply_to_client(engine: EngineClient) -> None:
    def add_request(
        stock: Callable[..., None],
        request: EngineCoreRequest,
        prompt: str | None,
        parent_req: ParentRequest | None = None,
        request_index: int = 0,
        queue: RequestOutputCollector | None = None,
    ) -> None:
        # All choices of a request, and all parts of a streamed input, share one collector.
        if queue is not None and queue.aggregate and "put" not in vars(queue):
            _keep_apart(queue)
        stock(request, prompt, parent_req, request_index, queue)

    around(engine.output_processor, "add_request", add_request)  # type: ignore[attr-defined]
    split_steps(engine.output_processor, _is_streamed)  # type: ignore[attr-defined]


def _is_streamed(state: RequestState) -> bool:
    return state.queue is not None and state.queue.aggregate


def _keep_apart(collector: RequestOutputCollector) -> None:
    """The collector holds one delta, and the rest wait behind it."""
    waiting: deque[RequestOutput] = deque()

    def put(stock: Callable[[object], None], output: RequestOutput | Exception) -> None:
        if collector.output is None or isinstance(output, Exception):
            stock(output)
        else:
            waiting.append(output)

    def move_up(taken: RequestOutput | None) -> RequestOutput | None:
        if waiting:
            collector.put(waiting.popleft())
        return taken

    async def get(stock: Callable[[], Awaitable[RequestOutput]]) -> RequestOutput | None:
        return move_up(await stock())

    around(collector, "put", put)
    around(collector, "get", get)
    around(collector, "get_nowait", lambda stock: move_up(stock()))
