"""What the tools may see of this host, with our speculator, the stock one or none."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import torch
import wrapt
from torch import Tensor
from vllm import EngineArgs, LLMEngine
from vllm.v1.request import Request
from vllm.v1.worker.gpu.cudagraph_utils import BatchExecutionDescriptor
from vllm_ascend.worker import worker as _patches  # noqa: F401  (the host's come first)
from vllm_ascend.worker.v2.spec_decode.target_dependent_ar.aclgraph import (
    AutoRegressiveAclGraphManager as Graphs,
)

from ascend_spec.core.lookup import Lookup
from ascend_spec.hosts.common.engines import scheduler
from ascend_spec.hosts.common.observed import DraftWrapper, ObservedBatch, ObservedStep, PositionTap
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.batch import is_mid_prompt, step_plan
from ascend_spec.hosts.v2.host_types import Batch, Worker
from ascend_spec.hosts.v2.speculator import Speculator
from ascend_spec.hosts.v2.tapped import Tapped, cache_group

SERVE_FLAGS = "vllm.entrypoints.common.cli_args"


def on_own_cards(arguments: EngineArgs, rank: int, cards: int) -> EngineArgs:
    """For one data-parallel rank, as a server would place it."""
    every = arguments.device_ids or range(cards * arguments.data_parallel_size)
    return replace(arguments, device_ids=list(every[rank * cards : (rank + 1) * cards]))


def run_idle_steps(engine: LLMEngine) -> None:
    """This host's engine does that itself, on a data-parallel rank with no work."""


def on_acceptance(engine: LLMEngine, note: Callable[[str, int, int], None]) -> None:
    """`note(request, its tokens so far, accepted drafts)` gets the counts that /metrics adds up."""
    accepted: list[int] = []

    def keep(stock: Callable[..., object], stats: object, **step: int) -> object:
        accepted[:] = [step["num_accepted_tokens"]]
        return stock(stats, **step)

    def name_it(
        stock: Callable[..., object], request: Request, *args: object, **kwargs: object
    ) -> object:
        """The scheduler calls this next, and only here says whose count that was."""
        if accepted:
            note(request.request_id, request.num_tokens, accepted.pop())
        return stock(request, *args, **kwargs)

    around(scheduler(engine), "make_spec_decoding_stats", keep)
    around(scheduler(engine), "_update_request_with_output", name_it)


@contextmanager
def _wrapped(owner: object, method: str, wrapper: Callable[..., object]) -> Iterator[None]:
    with patch.object(owner, method, partial(wrapper, getattr(owner, method))):
        yield


@contextmanager
def steps(worker: Worker, observe: Callable[[ObservedStep], None]) -> Iterator[None]:
    """Calls `observe` after each step's sampling and drafting."""
    runner, seen = worker.model_runner, list[tuple[ObservedBatch, Tensor, Tensor]]()
    if runner.batch_sharder is not None:
        raise ValueError("No rank has all logits with batch-sharded sampling: switch that off.")
    blocks: dict[int, list[int]] = defaultdict(list)  # by slot. The runner's are on the device

    def note_blocks(stock: Callable[..., None], slot: int, ids: tuple, overwrite: bool) -> None:
        blocks[slot] = ([] if overwrite else blocks[slot]) + ids[cache_group(runner.speculator)]
        stock(slot, ids, overwrite)

    def keep_sampled(
        stock: Callable[..., tuple], states: Tensor, batch: Batch, masks: object
    ) -> tuple:
        logits = list[Tensor]()

        def keep_logits(compute: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
            logits.append(compute(rows))
            return logits[0]

        with _wrapped(runner.model_state, "compute_sample_logits", keep_logits):
            output, *counts = result = stock(states, batch, masks)
        seen.append(
            (_observed(batch, blocks), logits[0], gained(output.sampled_token_ids, counts[0]))
        )
        return result

    def finish_and_observe(stock: Callable[[object], object], masks: object) -> object:
        state, result = runner.execute_model_state, stock(masks)
        if seen:
            batch, logits, sampled = seen.pop()
            # The host drafts nothing in a step after which no request could use drafts.
            count = state.num_spec_tokens_to_schedule if runner.speculator else 0
            drafts = runner.speculator.draft_tokens[: len(sampled), :count] if count else None
            observe(ObservedStep(batch, logits, sampled, drafts))
        return result

    with ExitStack() as stack:
        stack.enter_context(_wrapped(runner.block_tables, "append_block_ids", note_blocks))
        stack.enter_context(_wrapped(runner, "sample", keep_sampled))
        stack.enter_context(_wrapped(runner, "sample_tokens", finish_and_observe))
        yield


def gained(sampled: Tensor, counts: Tensor) -> Tensor:
    """With -1 after each request's tokens, where the host leaves whatever was there."""
    columns = torch.arange(sampled.shape[1], device=sampled.device)
    return sampled.masked_fill(columns >= counts[:, None], -1)


def _observed(batch: Batch, blocks: dict[int, list[int]]) -> ObservedBatch:
    plan = step_plan(batch)
    return ObservedBatch(
        list(batch.req_ids),
        computed=plan.computed,
        scheduled=plan.scheduled.copy(),
        offered=plan.drafts.copy(),
        mid_prompt=is_mid_prompt(batch, plan),
        blocks=[blocks[slot] for slot in batch.idx_mapping_np.tolist()],
    )


@contextmanager
def drafting(worker: Worker, wrapper: DraftWrapper) -> Iterator[None]:
    """Sends all of a step's drafting through `wrapper`."""
    speculator, replayed = worker.model_runner.speculator, list[tuple[bool, int]]()
    if speculator is None:
        yield
        return

    def wrapped(propose: Callable[..., Tensor], *args: object, **step: object) -> Tensor:
        if step.get("dummy_run"):
            return propose(*args, **step)
        replayed.clear()
        return wrapper(partial(propose, *args, **step), speculator.model, replayed)

    def note(is_first: bool, replay: Callable[..., None], graph: BatchExecutionDescriptor) -> None:
        replayed.append((is_first, graph.num_tokens))
        replay(graph)

    with (
        _wrapped(speculator, "propose", wrapped),
        _wrapped(speculator.prefill_cudagraph_manager, "run_fullgraph", partial(note, True)),
        _wrapped(speculator.decode_cudagraph_manager, "run_fullgraph", partial(note, False)),
    ):
        yield


def wrap_captures(wrapper: DraftWrapper) -> None:
    """Sends the capture of each draft graph through `wrapper`, in engines that have yet to load."""

    def forward(graphs: Graphs, stock: Callable[..., Tensor], *args: int) -> Tensor:
        if not torch.get_device_module("npu").is_current_stream_capturing():
            return stock(*args)
        is_first = graphs.is_draft_model_prefill
        rows = args[1] if is_first else args[0]
        return wrapper(partial(stock, *args), graphs.speculator.model, [(is_first, rows)])

    def capture(stock: Callable[..., None], graphs: Graphs, args: tuple, kwargs: dict) -> None:
        stock(partial(forward, graphs, args[0]), *args[1:], **kwargs)

    wrapt.wrap_function_wrapper(Graphs, "capture", capture)


def lookup(worker: Worker) -> Lookup | None:
    return getattr(worker.model_runner.speculator, "lookup", None)


def drafter_members(worker: Worker) -> list[object]:
    """The attributes of the runner's speculator, with its input buffers as their tensors."""
    speculator = worker.model_runner.speculator
    if speculator is None:
        return []
    return [*vars(speculator).values(), *vars(speculator.input_buffers).values()]


def tap_positions(tap: PositionTap) -> None:
    """In engines that have yet to load, so that every capture includes the tap's copies."""
    tap.first_read = 1  # position 0 has the target's metadata, and stale ids in its rejected rows

    def attach(set_attn: Callable[..., None], own: Speculator, args: tuple, kwargs: dict) -> None:
        set_attn(*args, **kwargs)
        Tapped(own, tap)

    wrapt.wrap_function_wrapper(Speculator, "set_attn", attach)
