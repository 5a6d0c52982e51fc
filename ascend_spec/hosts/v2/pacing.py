"""The scheduler's part of the option `adaptive`. It chooses once, for all ranks."""

import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import ModelRunnerOutput

from ascend_spec.core.adaptive import Pacer
from ascend_spec.core.depths import Depth
from ascend_spec.core.stats import PaceReport
from ascend_spec.hosts.common.measured import is_measured
from ascend_spec.hosts.common.wrapping import around
from ascend_spec_graph.patching import temporarily


class _Running(NamedTuple):
    step: SchedulerOutput
    offered: dict[str, int]  # by request, without the padding of those that have just joined


class Widening:
    """Whoever chooses K, new decodes are padded to the step's width, so that it replays a graph.

    vLLM pads them to `num_spec_tokens`, and not at all if it has a table of K by batch size.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._table = scheduler, scheduler.dynamic_sd_lookup
        self._most = self._drafts = scheduler.num_spec_tokens
        self._steps = Counter[int]()
        scheduler.dynamic_sd_lookup = None
        around(scheduler, "schedule", lambda *call, **how: self._with(self._drafts, *call, **how))
        # It reserves blocks for the steps to come.
        around(
            scheduler,
            "_request_remaining_blocks",
            lambda *call, **how: self._with(self._most, *call, **how),
        )
        around(scheduler, "_update_after_schedule", self._set_drafts)

    def report(self) -> PaceReport:
        return {"steps_by_drafts": {str(k): count for k, count in sorted(self._steps.items())}}

    def _choose(self, step: SchedulerOutput) -> int:
        assert self._table is not None
        return self._table[len(step.num_scheduled_tokens)]

    def _with(self, drafts: int, stock: Callable[..., Any], *args: object, **kwargs: object) -> Any:
        with temporarily(self._scheduler, "num_spec_tokens", drafts):
            return stock(*args, **kwargs)

    def _set_drafts(self, stock: Callable[[SchedulerOutput], None], step: SchedulerOutput) -> None:
        """Those that the step is to leave. The async scheduler reads the number next."""
        if step.total_num_scheduled_tokens:
            self._drafts = self._choose(step)
            self._steps[self._drafts] += 1
        step.num_spec_tokens_to_schedule = self._drafts
        stock(step)


class Pacing(Widening):
    def __init__(self, scheduler: Scheduler, reaches: Mapping[Depth, int]) -> None:
        super().__init__(scheduler)
        self.pacer, self._running = Pacer(reaches), deque[_Running]()
        self._steps.update(dict.fromkeys((depth.drafts for depth in reaches), 0))
        around(scheduler, "update_from_output", self._learn)

    def report(self) -> PaceReport:
        return {**super().report(), "estimated_gain": self.pacer.gain}

    def _choose(self, step: SchedulerOutput) -> int:
        drafts, requests = step.scheduled_spec_decode_tokens, self._scheduler.requests
        joined = {new.req_id for new in step.scheduled_new_reqs}  # the resumed ones too
        offered = {name: len(own) for name, own in drafts.items() if name not in joined}
        rows = [
            count - len(drafts.get(name, ())) for name, count in step.num_scheduled_tokens.items()
        ]
        decodes = rows.count(1)
        deepest = any(is_measured(requests[n].sampling_params) for n in step.num_scheduled_tokens)
        depth = self.pacer.begin(time.perf_counter(), decodes, sum(rows) - decodes, deepest)
        self._running.append(_Running(step, offered))
        step.ascend_spec_passes = depth.passes  # type: ignore[attr-defined]
        return depth.drafts

    def _learn(
        self, stock: Callable[..., object], step: SchedulerOutput, output: ModelRunnerOutput
    ) -> object:
        if step.total_num_scheduled_tokens:
            while (running := self._running.popleft()).step is not step:  # dropped after a fault
                self.pacer.end(time.perf_counter(), (), ())
            gained = dict(zip(output.req_ids, map(len, output.sampled_token_ids), strict=False))
            names = [name for name in running.offered if gained.get(name)]
            counts = [running.offered[n] for n in names], [gained[n] - 1 for n in names]
            self.pacer.end(time.perf_counter(), *counts)
        return stock(step, output)
