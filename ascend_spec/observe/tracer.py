"""A worker extension that records each step: what was sampled, and what each draft position did.

It asks the engine for nothing, such as logprobs, that would take a step off the path that serves.
"""

from contextlib import ExitStack

from ascend_spec.hosts.common import adapter
from ascend_spec.hosts.common.observed import ObservedStep
from ascend_spec.observe.runs import Trace
from ascend_spec.observe.taps import Taps, clarity
from ascend_spec.observe.trace_rows import RecordedStep

_MOST_UNREAD_STEPS = 64  # bounds the device memory that the copies hold

_taps = Taps()


class Tracer:
    rank: int

    def start_tracing(self) -> None:
        self._trace, self._steps_traced = Trace(), 0
        self._unread: list[RecordedStep] = []
        self._tracing = ExitStack()
        self._tracing.enter_context(adapter.load("watch").steps(self, self._record_step))

    def stop_tracing(self) -> Trace:
        self._tracing.close()
        self._read_steps()
        return self._trace

    def _record_step(self, step: ObservedStep) -> None:
        tensors = _taps.snapshot() | {
            "sampled": step.sampled.clone(),
            "outputs": clarity(step.logits),
        }
        if step.drafts is not None:
            tensors["drafts"] = step.drafts.clone()
        place = (self._steps_traced, self.rank, step.batch)
        self._unread.append(RecordedStep(*place, _taps.lengths, tensors))
        self._steps_traced += 1
        if len(self._unread) >= _MOST_UNREAD_STEPS:
            self._read_steps()

    def _read_steps(self) -> None:
        for recorded in self._unread:
            recorded.add_to(self._trace)
        self._unread.clear()
