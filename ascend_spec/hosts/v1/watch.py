"""What the tools may see of a worker, with our drafter, the stock one or none."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import wrapt
from torch import Tensor, nn
from vllm.config import CUDAGraphMode
from vllm.forward_context import BatchDescriptor
from vllm.v1.outputs import SamplerOutput
from vllm.v1.utils import CpuGpuBuffer
from vllm_ascend.worker import worker as _patches  # noqa: F401  (the host's come first)
from vllm_ascend.worker.model_runner_v1 import NPUModelRunner

from ascend_spec.hosts.common.observed import DraftWrapper, ObservedBatch, ObservedStep
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner, ScheduledStep, Worker
from ascend_spec_graph.patching import temporarily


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
            drafts = runner._draft_token_ids  # some of the host's drafters give lists
            drafts = drafts if isinstance(drafts, Tensor) else None
            observe(ObservedStep(_batch(runner, state.scheduler_output), *sampled.pop(), drafts))
        return result

    with (
        temporarily(runner, "_sample", keep_sampled),
        temporarily(runner, "sample_tokens", finish_and_observe),
    ):
        yield


def _batch(runner: Runner, step: ScheduledStep) -> ObservedBatch:
    batch, names = runner.input_batch, list(runner.input_batch.req_ids)
    table = batch.block_table[getattr(runner.drafter, "kv_cache_gid", 0)]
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

    def wrapped(*args: Any) -> Tensor:
        target_graph: BatchDescriptor = args[-1]
        model = getattr(runner.drafter, "model", None)
        return wrapper(partial(propose, *args), model, [target_graph.num_tokens])

    with temporarily(runner, "propose_draft_token_ids", wrapped):
        yield


def wrap_captures(wrapper: DraftWrapper) -> None:
    """Sends each dummy run of a draft graph through `wrapper`, in engines that have yet to load."""

    def dummy_run(model: nn.Module, stock: Callable[..., Tensor], **run: int) -> Tensor:
        if run["aclgraph_runtime_mode"] != CUDAGraphMode.FULL:
            return stock(**run)
        return wrapper(partial(stock, **run), model, [run["num_tokens"]])

    def load_model(load: Callable[..., None], runner: Runner, args: tuple, kwargs: dict) -> None:
        load(*args, **kwargs)
        if hasattr(runner.drafter, "model"):
            around(runner.drafter, "dummy_run", partial(dummy_run, runner.drafter.model))

    wrapt.wrap_function_wrapper(NPUModelRunner, "load_model", load_model)


def drafter_members(worker: Worker) -> list[object]:
    """The attributes of the runner's drafter, with the host's buffers as their device tensors."""
    drafter = worker.model_runner.drafter
    members = vars(drafter).values() if drafter else ()
    return [each.gpu if isinstance(each, CpuGpuBuffer) else each for each in members]
