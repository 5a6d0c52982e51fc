"""What the tools may see of a worker, with our drafter, a loop of the host's or none."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
import wrapt
from torch import Tensor
from vllm.v1.worker.gpu.cudagraph_utils import BatchExecutionDescriptor
from vllm_ascend.worker import worker as _patches  # noqa: F401  (the host's come first)
from vllm_ascend.worker.v2.spec_decode.target_dependent_ar.aclgraph import (
    AutoRegressiveAclGraphManager as Graphs,
)

from ascend_spec.core.drafter import Captured
from ascend_spec.core.seams import Setting
from ascend_spec.core.step import FROM_SAMPLER, Shape
from ascend_spec.hosts.common.observed import DraftWrapper, ObservedBatch, ObservedStep
from ascend_spec.hosts.common.wrapping import meanwhile_around
from ascend_spec.hosts.v2.after_drafts import graph_managers
from ascend_spec.hosts.v2.batch import step_plan
from ascend_spec.hosts.v2.host_types import Batch, Worker
from ascend_spec.hosts.v2.speculator import Speculator


@contextmanager
def steps(worker: Worker, observe: Callable[[ObservedStep], None]) -> Iterator[None]:
    """Calls `observe` after each step's sampling and drafting."""
    runner, seen = worker.model_runner, list[tuple[ObservedBatch, Tensor, Tensor, Tensor]]()
    if runner.batch_sharder is not None:
        raise ValueError("No rank has all logits with batch-sharded sampling: switch that off.")
    blocks: dict[int, list[int]] = defaultdict(list)  # by slot. The runner's are on the device

    def note_blocks(stock: Callable[..., None], slot: int, ids: tuple, overwrite: bool) -> None:
        blocks[slot] = ([] if overwrite else blocks[slot]) + ids[_cache_group(runner.speculator)]
        stock(slot, ids, overwrite)

    def keep_sampled(
        stock: Callable[..., tuple], states: Tensor, batch: Batch, masks: object
    ) -> tuple:
        logits = list[Tensor]()

        def keep_logits(compute: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
            logits.append(compute(rows))
            return logits[0]

        with meanwhile_around(runner.model_state, "compute_sample_logits", keep_logits):
            output, *counts = result = stock(states, batch, masks)
        seen.append(
            (
                _observed(batch, blocks),
                batch.idx_mapping,
                logits[0],
                gained(output.sampled_token_ids, counts[0]),
            )
        )
        return result

    def finish_and_observe(stock: Callable[[object], object], masks: object) -> object:
        state, result = runner.execute_model_state, stock(masks)
        if seen:
            batch, slots, logits, sampled = seen.pop()
            # The host drafts nothing in a step after which no request could use drafts.
            count = state.num_spec_tokens_to_schedule if runner.speculator else 0
            drafts = runner.req_states.draft_tokens[slots, :count] if count else None
            observe(ObservedStep(batch, logits, sampled, drafts))
        return result

    with ExitStack() as stack:
        stack.enter_context(meanwhile_around(runner.block_tables, "append_block_ids", note_blocks))
        stack.enter_context(meanwhile_around(runner, "sample", keep_sampled))
        stack.enter_context(meanwhile_around(runner, "sample_tokens", finish_and_observe))
        yield


def _cache_group(speculator: object) -> int:
    groups = getattr(speculator, "attn_groups", ())
    return next((group.kv_cache_group_id for own in groups for group in own), 0)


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
        mid_prompt=plan.known_next != FROM_SAMPLER,
        blocks=[blocks[slot] for slot in batch.idx_mapping_np.tolist()],
    )


@contextmanager
def drafting(worker: Worker, wrapper: DraftWrapper) -> Iterator[None]:
    """Sends all of a step's drafting through `wrapper`."""
    speculator, replayed = worker.model_runner.speculator, list[Hashable]()
    if speculator is None:
        yield
        return

    def wrapped(propose: Callable[..., Tensor], *args: object, **step: object) -> Tensor:
        if step.get("dummy_run"):
            return propose(*args, **step)
        replayed.clear()
        model = getattr(speculator, "model", None)
        return wrapper(partial(propose, *args, **step), model, replayed)

    def note_ours(replay: Callable[..., None], graph: Captured, *step: object) -> None:
        replayed.append((graph.shape, graph.passes))
        replay(graph, *step)

    def note_part(part: object, replay: Callable, graph: BatchExecutionDescriptor) -> object:
        replayed.append((getattr(part, "is_draft_model_prefill", None), graph.num_tokens))
        return replay(graph)

    with ExitStack() as stack:
        stack.enter_context(meanwhile_around(speculator, "propose", wrapped))
        if isinstance(speculator, Speculator):
            stack.enter_context(meanwhile_around(speculator.core, "_replay", note_ours))
        for part in graph_managers(speculator):
            stack.enter_context(meanwhile_around(part, "run_fullgraph", partial(note_part, part)))
        yield


def wrap_captures(wrapper: DraftWrapper) -> None:
    """Sends the capture of each draft graph through `wrapper`, in engines that have yet to load."""

    def ours(stock: Callable[..., None], own: Speculator, args: tuple, kwargs: dict) -> None:
        def capture(run: Callable[..., Tensor], shape: Shape, how: Setting, *rest: bool) -> Tensor:
            return wrapper(partial(run, shape, how, *rest), own.model, [(shape, how.passes)])

        with meanwhile_around(own.core, "capture", capture):
            stock(*args, **kwargs)

    def forward(graphs: Graphs, stock: Callable[..., Tensor], *args: int) -> Tensor:
        if not torch.get_device_module("npu").is_current_stream_capturing():
            return stock(*args)
        is_first = graphs.is_draft_model_prefill
        rows = args[1] if is_first else args[0]
        return wrapper(partial(stock, *args), graphs.speculator.model, [(is_first, rows)])

    def the_hosts(stock: Callable[..., None], graphs: Graphs, args: tuple, kwargs: dict) -> None:
        stock(partial(forward, graphs, args[0]), *args[1:], **kwargs)

    wrapt.wrap_function_wrapper(Speculator, "capture", ours)
    wrapt.wrap_function_wrapper(Graphs, "capture", the_hosts)


def drafter_members(worker: Worker) -> list[object]:
    """The attributes of the runner's speculator, with its input buffers as their tensors."""
    speculator = worker.model_runner.speculator
    owners = (speculator, getattr(speculator, "input_buffers", None))
    return [member for owner in owners if owner for member in vars(owner).values()]
