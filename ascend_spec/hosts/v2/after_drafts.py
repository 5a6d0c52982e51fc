"""The layer around any speculator, ours or the host's: the lookup and the statistics."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.v1.core.sched.output import NewRequestData
from vllm.v1.worker.gpu.cudagraph_utils import BatchExecutionDescriptor, CudaGraphManager

from ascend_spec.config import Options
from ascend_spec.core.lookup import NO_ROW, SOURCE, Lookup
from ascend_spec.core.stats import DraftStats
from ascend_spec.core.step import FROM_SAMPLER, StepPlan
from ascend_spec.core.verdict import Verdict
from ascend_spec.hosts.common import kernels, pair, traits, who_drafts
from ascend_spec.hosts.common.measured import is_measured
from ascend_spec.hosts.common.wrapping import around, then
from ascend_spec.hosts.v2 import batch
from ascend_spec.hosts.v2.host_types import Batch, Runner
from ascend_spec.hosts.v2.sampled import CertainDrafts


def graph_managers(speculator: object) -> list[CudaGraphManager]:
    """Those of a loop of the host's. Each has the graphs of one part of a step."""
    return [own for own in vars(speculator).values() if isinstance(own, CudaGraphManager)]


class SlotLookup(Lookup):
    """A request's row of the history is its slot in the runner."""

    def __init__(self, runner: Runner) -> None:
        is_sampled = runner.speculative_config.draft_sample_method == "probabilistic"
        limits = (runner.max_num_reqs, runner.max_model_len, runner.vocab_size)
        super().__init__(*limits, runner.device, is_blind=is_sampled)
        self._is_default = Options.parse(runner.vllm_config.additional_config).lookup is None
        self._fresh: set[int] = set()  # rows that have had no step since they were written

    def add_request(self, stock: Callable[..., None], slot: int, request: NewRequestData) -> None:
        """It has arrived, or has come back from a preemption."""
        stock(slot, request)
        if self._is_default and is_measured(request.sampling_params):
            self.pass_over(slot)
        else:
            self.start(slot, request.prefill_token_ids or ())
        self._fresh.add(slot)

    def note_step(self, plan: StepPlan) -> None:
        """As on the other host, a request that has missed a step has its rates start again."""
        assert plan.slots is not None
        rows = np.where(plan.known_next == FROM_SAMPLER, plan.slots, NO_ROW)
        if not np.array_equal(rows, self.rows):
            for row in set(rows.tolist()).difference(self.rows.tolist(), self._fresh, [NO_ROW]):
                self.history[row, SOURCE].zero_()
        self._fresh.difference_update(rows.tolist() if self._fresh else ())
        self.rows = rows


def _has_lookup(config: VllmConfig, is_ours: bool) -> bool:
    """The host's loop needs no kernel of ours, so a default does not stop it for lack of one."""
    is_on = who_drafts.has("lookup", config)
    if not is_on or is_ours or Options.parse(config.additional_config).lookup:
        return is_on
    return kernels.work_on_all_ranks("The lookup is off after all")


def _drafts_known_blocks(config: VllmConfig) -> bool:
    return traits.drafts_blocks(config) and pair.is_known(config)


class AfterDrafts:
    """Our own drafter counts its steps itself, and has the lookup inside its graph."""

    def __init__(self, runner: Runner, is_ours: bool) -> None:
        self._runner, self._speculator, self._is_ours = runner, runner.speculator, is_ours
        self._host_stats, self._replayed = DraftStats(), list[BatchExecutionDescriptor]()
        self.lookup: SlotLookup | None = None
        if _has_lookup(runner.vllm_config, is_ours):
            self.lookup = SlotLookup(runner)
            self._host_stats.by_source = self.lookup.counts
            self._verdict = Verdict.for_requests(runner.max_num_reqs, runner.device)
            around(self._speculator, "add_request", self.lookup.add_request)
        self._ends_blocks = bool(self.lookup) and _drafts_known_blocks(runner.vllm_config)
        self._has_generated = False  # a block, eagerly, in this step
        if self._ends_blocks:
            around(self._speculator, "_generate_draft", self._revise_the_block)
            around(self._speculator, "capture", self._with_no_request)
        around(self._speculator, "propose", self._propose)
        then(self._speculator, "init_cudagraph_manager", self._watch_replays)
        then(self._speculator, "reset_state", self._forget_the_warm_up)

    @property
    def stats(self) -> DraftStats:
        return self._speculator.core.stats if self._is_ours else self._host_stats

    @cached_property
    def _certain(self) -> CertainDrafts | None:
        logits = self._speculator.draft_logits
        return CertainDrafts(logits.values) if self.lookup and logits else None

    def _watch_replays(self) -> None:
        def note(replay: Callable[..., object], graph: BatchExecutionDescriptor) -> object:
            self._replayed.append(graph)
            return replay(graph)

        for manager in graph_managers(self._speculator):
            around(manager, "run_fullgraph", note)

    def _forget_the_warm_up(self) -> None:
        for manager in graph_managers(self._speculator)[:1]:
            self.stats.replays_by_size.update({graph.num_tokens: 0 for graph in manager.graphs})
        self.stats.reset()
        if self.lookup:
            self.lookup.tallies.zero_()

    def _propose(self, stock: Callable[..., Tensor], *args: Any, **step: Any) -> Tensor:
        if step.get("dummy_run"):
            return self._with_no_request(stock, *args, **step)
        start, whole = time.perf_counter(), args[0]
        self._replayed.clear()
        if self.lookup:
            drafts = self._with_lookup(self.lookup, whole, lambda: stock(*args, **step), step)
        else:
            drafts = stock(*args, **step)
        if self._replayed:
            self.stats.replays_by_size[self._replayed[0].num_tokens] += 1
        elif not self._is_ours:
            self.stats.eager_steps += 1
        self.stats.host_seconds += time.perf_counter() - start
        return drafts

    def _with_no_request(self, stock: Callable[..., Any], *args: Any, **how: Any) -> Any:
        """A block ends with the lookup, which must not find the last real step's plan."""
        if self._ends_blocks:
            self._verdict.upload(StepPlan.idle())
        return stock(*args, **how)

    def _with_lookup(
        self, lookup: SlotLookup, whole: Batch, draft: Callable[[], Tensor], step: dict[str, Any]
    ) -> Tensor:
        plan = batch.step_plan(whole)
        lookup.note_step(plan)
        if self._certain:
            self._certain.take_back(whole.idx_mapping)
        if not self._is_ours:
            self._verdict.upload(plan)
        self._has_generated = False
        drafts = draft()
        if not (self._is_ours or self._has_generated or (self._ends_blocks and self._replayed)):
            drafts = drafts.to(torch.int64).contiguous()
            self._revise(drafts, min(step["num_speculative_tokens"], drafts.shape[1]))
        if self._certain:
            self._certain.mark(whole.idx_mapping, drafts, lookup.has_won(whole.idx_mapping))
        return drafts

    def _revise_the_block(
        self, stock: Callable[..., None], reqs: int, *args: Any, **how: Any
    ) -> None:
        """So the host's graph holds the lookup. A block is whole, however few are verified."""
        stock(reqs, *args, **how)
        drafts = self._speculator.draft_tokens[:reqs]
        self._revise(drafts, drafts.shape[1])
        self._has_generated = True

    def _revise(self, drafts: Tensor, guesses: int) -> None:
        assert self.lookup is not None
        self._verdict.gather(batch.stored_outcome(self._runner), len(drafts))
        self.lookup.revise(self._verdict, self._runner.input_buffers.input_ids, drafts, guesses)
