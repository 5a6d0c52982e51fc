"""Brings the counters to the API servers after every step, so that a scrape asks nobody.

A worker's counters ride on the step's output. The engine core adds the scheduler's, and sends them
just ahead of that step's tokens, as further answers to one utility call of each server.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import wrapt
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreOutputs, UtilityOutput
from vllm.v1.outputs import AsyncModelRunnerOutput, ModelRunnerOutput
from vllm.v1.serial_utils import UtilityResult

from ascend_spec.core.stats import DraftStats, PaceReport, StatsReport
from ascend_spec.hosts.common.wrapping import around


@dataclass
class _Reported(ModelRunnerOutput):
    report: StatsReport | None = None


def _carrying(output: ModelRunnerOutput, report: StatsReport) -> ModelRunnerOutput:
    own = {field.name: getattr(output, field.name) for field in fields(ModelRunnerOutput)}
    return _Reported(**own, report=report)


class _Later(wrapt.ObjectProxy):
    """An output that is still on the device."""

    def __init__(self, output: AsyncModelRunnerOutput, report: Callable[[], StatsReport]) -> None:
        super().__init__(output)
        self._self_report = report

    def get_output(self) -> ModelRunnerOutput:
        return _carrying(self.__wrapped__.get_output(), self._self_report())


class WorkerReports:
    """It costs nothing until a server has asked."""

    def __init__(self, worker: Any) -> None:
        self._worker, self._has_started, self._is_behind = worker, False, False
        worker.ascend_spec_stats = lambda: self._stats.report()
        worker.ascend_spec_start_reports = self._start

    @property
    def _stats(self) -> DraftStats:
        return self._worker.model_runner.draft_stats()

    def _start(self) -> StatsReport:
        if not self._has_started:
            around(self._worker, "sample_tokens", self._sample)
            around(self._worker, "execute_model", self._execute)
        self._has_started = True
        return self._stats.report()

    def _sample(self, stock: Callable[..., object], *args: object, **kwargs: object) -> object:
        """The lookup's counts are fetched ahead of the tokens, so they are there once those are."""
        stats, self._is_behind = self._stats, True
        sources = stats.by_source() if stats.by_source else dict
        output = stock(*args, **kwargs)
        counted = stats.report_with({})

        def report() -> Any:
            return {**counted, **sources()}

        if isinstance(output, AsyncModelRunnerOutput):
            return _Later(output, report)
        return _carrying(output, report()) if isinstance(output, ModelRunnerOutput) else output

    def _execute(self, stock: Callable[..., object], step: SchedulerOutput) -> object:
        """Those counts lag by a step. They catch up in the empty one that follows the last."""
        output = stock(step)
        is_empty = isinstance(output, ModelRunnerOutput) and not step.total_num_scheduled_tokens
        if not (is_empty and self._is_behind):
            return output
        self._is_behind = False
        return _carrying(output, self._stats.report())  # type: ignore[arg-type]


class CoreReports:
    def __init__(self, core: Any, scheduler: Scheduler, pace: Callable[[], PaceReport]) -> None:
        self._core, self._pace, self._servers = core, pace, list[tuple[int, int]]()
        core.ascend_spec_report_to = self._report_to
        around(scheduler, "update_from_output", self._send)

    def _report_to(self, server: int, call: int) -> dict[str, object]:
        self._servers.append((server, call))
        *_, report = self._core.collective_rpc("ascend_spec_start_reports")  # the last one drafts
        return report | self._pace()

    def _send(self, stock: Callable[..., object], step: object, output: object) -> object:
        result = stock(step, output)
        if isinstance(output, _Reported) and (report := output.report):
            for server, call in self._servers:
                answer = UtilityOutput(call, result=UtilityResult({**report, **self._pace()}))
                self._core.output_queue.put_nowait(
                    (server, EngineCoreOutputs(utility_output=answer))
                )
        return result
