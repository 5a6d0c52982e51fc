"""What the tools may see of this host, with our drafter, the stock one or none."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np
import wrapt
from torch import Tensor, nn
from vllm import EngineArgs, LLMEngine
from vllm.config import CUDAGraphMode
from vllm.forward_context import BatchDescriptor
from vllm.platforms import current_platform
from vllm.v1.engine.utils import get_device_indices
from vllm.v1.outputs import SamplerOutput
from vllm.v1.utils import CpuGpuBuffer
from vllm_ascend.worker import worker as _patches  # noqa: F401  (the host's come first)
from vllm_ascend.worker.model_runner_v1 import NPUModelRunner

from ascend_spec.core.drafter import Drafter
from ascend_spec.core.lookup import Lookup
from ascend_spec.hosts.common.engines import scheduler
from ascend_spec.hosts.common.observed import DraftWrapper, ObservedBatch, ObservedStep, PositionTap
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner, ScheduledStep, Worker

SERVE_FLAGS = "vllm.entrypoints.openai.cli_args"


def on_own_cards(arguments: EngineArgs, rank: int, cards: int) -> EngineArgs:
    """For one data-parallel rank, as a server would place it."""
    visible = current_platform.device_control_env_var
    os.environ[visible] = get_device_indices(visible, rank, cards)
    return arguments


def run_idle_steps(engine: LLMEngine) -> None:
    """A data-parallel rank with no work runs a dummy batch: other ranks need its experts."""
    core = engine.engine_core.engine_core

    def step_along(stock: Callable[[], tuple[object, bool]]) -> tuple[object, bool]:
        outputs, ran_the_model = stock()
        if not ran_the_model:
            core.execute_dummy_batch()
        return outputs, ran_the_model

    around(core, "step_fn", step_along)


def on_acceptance(engine: LLMEngine, note: Callable[[str, int, int], None]) -> None:
    """`note(request, its tokens so far, accepted drafts)` gets the counts that /metrics adds up."""
    requests = scheduler(engine).requests

    def noting(stock: Callable[..., object], stats: object, **step: int) -> object:
        name = str(step["request_id"])
        note(name, requests[name].num_tokens, step["num_accepted_tokens"])
        return stock(stats, **step)

    around(scheduler(engine), "make_spec_decoding_stats", noting)


@contextmanager
def steps(worker: Worker, observe: Callable[[ObservedStep], None]) -> Iterator[None]:
    """Calls `observe` after each step's sampling and drafting."""
    runner, sampled = worker.model_runner, list[tuple[Tensor, Tensor]]()
    finish_step, sample = runner.sample_tokens, runner._sample

    def keep_sampled(logits: Tensor, verified: object) -> SamplerOutput:
        output = sample(logits, verified)
        sampled.append((logits, output.sampled_token_ids))
        return output

    def finish_and_observe(masks: object) -> object:
        state, result = runner.execute_model_state, finish_step(masks)
        if sampled:
            drafts = runner._draft_token_ids if runner.drafter else None
            observe(ObservedStep(_batch(runner, state.scheduler_output), *sampled.pop(), drafts))
        return result

    with patch.multiple(runner, _sample=keep_sampled, sample_tokens=finish_and_observe):
        yield


def _batch(runner: Runner, step: ScheduledStep) -> ObservedBatch:
    batch, names = runner.input_batch, list(runner.input_batch.req_ids)
    table = batch.block_table[runner.drafter.kv_cache_gid if runner.drafter else 0]
    widths = table.num_blocks_per_row[: len(names)]
    return ObservedBatch(
        names,
        computed=batch.num_computed_tokens_cpu[: len(names)].copy(),
        scheduled=np.array([step.num_scheduled_tokens[name] for name in names]),
        offered=np.array([len(step.scheduled_spec_decode_tokens.get(name, ())) for name in names]),
        mid_prompt=runner.discard_request_mask.np[: len(names)].copy(),
        blocks=[table.block_table.np[row, :width].tolist() for row, width in enumerate(widths)],
    )


@contextmanager
def drafting(worker: Worker, wrapper: DraftWrapper) -> Iterator[None]:
    """Sends all of a step's drafting through `wrapper`."""
    runner = worker.model_runner
    propose = runner.propose_draft_token_ids

    def wrapped(*args: Tensor) -> Tensor:
        target_graph: BatchDescriptor = args[-1]
        return wrapper(partial(propose, *args), runner.drafter.model, [target_graph.num_tokens])

    with patch.object(runner, "propose_draft_token_ids", wrapped):
        yield


def wrap_captures(wrapper: DraftWrapper) -> None:
    """Sends each dummy run of a draft graph through `wrapper`, in engines that have yet to load."""

    def dummy_run(model: nn.Module, stock: Callable[..., Tensor], **run: int) -> Tensor:
        if run["aclgraph_runtime_mode"] != CUDAGraphMode.FULL:
            return stock(**run)
        return wrapper(partial(stock, **run), model, [run["num_tokens"]])

    def load_model(load: Callable[..., None], runner: Runner, args: tuple, kwargs: dict) -> None:
        load(*args, **kwargs)
        if runner.drafter:
            around(runner.drafter, "dummy_run", partial(dummy_run, runner.drafter.model))

    wrapt.wrap_function_wrapper(NPUModelRunner, "load_model", load_model)


def drafter_members(worker: Worker) -> list[object]:
    """The attributes of the runner's drafter, with the host's buffers as their device tensors."""
    drafter = worker.model_runner.drafter
    members = vars(drafter).values() if drafter else ()
    return [each.gpu if isinstance(each, CpuGpuBuffer) else each for each in members]


def lookup(worker: Worker) -> Lookup | None:
    core = getattr(worker.model_runner.drafter, "core", None)  # the stock drafter has none
    return core.lookup if core else None


def tap_positions(tap: PositionTap) -> None:
    """In engines that have yet to load, so that every capture includes the tap's copies."""

    def allocate(init: Callable[..., None], drafter: Drafter, args: tuple, kwargs: dict) -> None:
        init(*args, **kwargs)
        b = drafter.buffers
        read = {"seq_lens": b.seq_lens, "positions": b.positions, "slots": b.slots}
        read |= {"block_table": b.block_tables, "input_ids": b.positions}
        read |= {"visible_keys": b.visible_keys, "exact_rows": b.exact_rows}
        tap.allocate(read, b.states.dtype, drafter.lookup, b.tokens)

    def note_lengths(begin: Callable[..., list], _: Drafter, args: tuple, kwargs: dict) -> list:
        positions = begin(*args, **kwargs)
        tap.lengths = positions[0].lengths
        return positions

    def copy(forward: Callable[..., tuple], drafter: Drafter, args: tuple, kwargs: dict) -> tuple:
        (number, views, _), host, _ = args
        if host.attention is None:
            return forward(*args)
        tap.copy_inputs(number, vars(views) | {"seq_lens": drafter.buffers.seq_lens[number]})
        logits, states = forward(*args)
        tap.copy_logits(number, logits)
        return logits, states

    wrapt.wrap_function_wrapper(Drafter, "__init__", allocate)
    wrapt.wrap_function_wrapper(Drafter, "_begin", note_lengths)
    wrapt.wrap_function_wrapper(Drafter, "forward", copy)
