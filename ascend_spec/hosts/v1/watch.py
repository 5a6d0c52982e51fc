"""What the tools may see of this host, with our drafter, the stock one or none."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from multiprocessing.connection import wait
from unittest.mock import patch

import numpy as np
import wrapt
from torch import Tensor, nn
from vllm import EngineArgs, LLMEngine
from vllm.config import CUDAGraphMode, VllmConfig
from vllm.forward_context import BatchDescriptor
from vllm.model_executor.models import registry
from vllm.model_executor.models.interfaces import supports_eagle3
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.utils import get_device_indices
from vllm.v1.outputs import SamplerOutput
from vllm.v1.utils import CpuGpuBuffer
from vllm_ascend.worker import worker as _  # noqa: F401  (applies the host's patches first)
from vllm_ascend.worker.model_runner_v1 import NPUModelRunner

from ascend_spec.hosts.common.observed import ObservedBatch, ObservedStep
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1 import install
from ascend_spec.hosts.v1.host_types import Runner, ScheduledStep, Scheduler, Worker

# Given the work to do, the draft model, and the rows of the target's graph for that step.
DraftWrapper = Callable[[Callable[[], Tensor], nn.Module, int], Tensor]


def rehearse_launch(
    arguments: EngineArgs, headless: bool, note: Callable[[VllmConfig], None]
) -> None:
    """Raises what a server would raise before it loads weights. `note` gets its config, if any."""

    def create() -> VllmConfig:
        stock = EngineArgs.create_engine_config.__wrapped__
        config = stock(arguments, UsageContext.OPENAI_API_SERVER, headless)
        note(config)
        return config

    # For each new architecture vLLM would start another Python, to keep this one off the card.
    with patch.object(registry, "_run_in_subprocess", lambda inspect: inspect()):
        config = install.launch(arguments, create)
    install.check_host(config)
    _check_target_gives_states(config)


def _check_target_gives_states(config: VllmConfig) -> None:
    """The runner finds this out only once the target has loaded."""
    speculation, model = config.speculative_config, config.model_config
    own = getattr(speculation.draft_model_config.hf_config, "eagle_config", None) or {}
    if speculation.method == "eagle3" and own.get("use_aux_hidden_state", True):
        target, name = model.registry.resolve_model_cls(model.architectures, model)
        if not supports_eagle3(target):
            raise ValueError(f"{name} does not give the layers' states that EAGLE3 needs.")


def start_rank(arguments: EngineArgs, rank: int, port: int) -> LLMEngine:
    """One data-parallel rank's engine, in this process and on that rank's cards.

    As in a server, the ranks of a dense model are engines apart, and those with experts are not.
    """
    if (size := arguments.data_parallel_size) == 1:
        return LLMEngine.from_engine_args(arguments)
    cards = arguments.tensor_parallel_size * arguments.prefill_context_parallel_size
    visible = current_platform.device_control_env_var
    os.environ[visible] = get_device_indices(visible, rank, cards)
    alone = replace(arguments, data_parallel_size=1, data_parallel_size_local=None)
    if not alone.create_model_config().is_moe:
        return LLMEngine.from_engine_args(alone)
    meeting = {"SIZE": size, "RANK": rank, "RANK_LOCAL": rank, "MASTER_PORT": port}
    os.environ.update({f"VLLM_DP_{name}": str(value) for name, value in meeting.items()})
    engine = LLMEngine.from_engine_args(alone)
    core = engine.engine_core.engine_core

    def step_along(stock: Callable[[], tuple[object, bool]]) -> tuple[object, bool]:
        outputs, ran_the_model = stock()
        if not ran_the_model:  # the other ranks' tokens need this one's experts
            core.execute_dummy_batch()
        return outputs, ran_the_model

    around(core, "step_fn", step_along)
    return engine


def on_death(engine: LLMEngine, note: Callable[[str, int], None]) -> None:
    """`note(worker, exit code)`. vLLM's next call fails as if this were a "follower node"."""
    executor = engine.engine_core.engine_core.model_executor

    def note_first(shut_down: Callable[[], None]) -> None:
        for worker in executor.workers if executor.is_failed else ():
            if wait([worker.proc.sentinel], timeout=0):
                worker.proc.join()
                note(f"Worker {worker.rank}", worker.proc.exitcode)
        executor.shutdown = shut_down
        shut_down()

    if hasattr(executor, "workers"):  # else the one worker is this process
        around(executor, "shutdown", note_first)


def scheduler(engine: LLMEngine) -> Scheduler:
    return engine.engine_core.engine_core.scheduler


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
        return wrapper(partial(propose, *args), runner.drafter.model, target_graph.num_tokens)

    with patch.object(runner, "propose_draft_token_ids", wrapped):
        yield


def wrap_captures(wrapper: DraftWrapper) -> None:
    """Sends each dummy run of a draft graph through `wrapper`, in engines that have yet to load."""

    def dummy_run(model: nn.Module, stock: Callable[..., Tensor], **run: int) -> Tensor:
        if run["aclgraph_runtime_mode"] != CUDAGraphMode.FULL:
            return stock(**run)
        return wrapper(partial(stock, **run), model, run["num_tokens"])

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
