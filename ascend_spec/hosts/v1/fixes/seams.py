"""What several fixes read of the host."""

from collections.abc import Callable
from concurrent.futures import Future

import numpy as np
from vllm.v1.request import Request

from ascend_spec.hosts.common.layers import latent_backends
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import AttentionMetadata, Runner


def mark_decodes_as_verifying(runner: Runner) -> None:
    """MLA allows a decode several rows only in some states of the batch, so it gets one of them."""

    def mark(stock: Callable[..., object], *arguments: AttentionMetadata) -> object:
        batch = arguments[-1]
        batch.attn_state = type(batch.attn_state).SpecDecoding
        return stock(*arguments)

    for backend in latent_backends(runner.vllm_config):
        around(backend, "mla_preprocess_decode", mark)


def keep_out_of_decode_graphs(runner: Runner, applies: Callable[[], bool]) -> None:
    """A real batch to which this applies is no uniform decode, whatever its shape."""

    def choose_graph(stock: Callable[..., object], **batch: object) -> object:
        is_dummy = batch.get("force_uniform_decode") is not None  # the batch's rows are stale
        if not is_dummy and applies():
            batch["force_uniform_decode"] = False
        return stock(**batch)

    around(runner, "_determine_batch_execution_and_padding", choose_graph)


def draft_offsets(counts: list[int]) -> np.ndarray:
    """For each draft of a batch, its position within its own request's."""
    return np.arange(sum(counts)) - np.repeat(np.cumsum(counts) - counts, counts)


def once_compiled(request: Request, replace: Callable[[Future], object]) -> None:
    """The request's grammar, if it has one, becomes what `replace` makes of the compiled one."""
    if not request.use_structured_output:
        return
    own, replaced = request.structured_output_request, Future[object]()
    if not isinstance(compiling := own._grammar, Future):  # it was compiled on this thread
        compiling = Future()
        compiling.set_result(own._grammar)  # type: ignore[arg-type]

    def settle(done: Future) -> None:
        try:
            replaced.set_result(replace(done))
        except Exception as error:
            replaced.set_exception(error)

    own.grammar = replaced
    compiling.add_done_callback(settle)
