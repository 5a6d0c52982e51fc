"""What the drafter has done, for the `ascend_spec_stats` RPC and /metrics."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypedDict

import torch


class SourceCounts(TypedDict, total=False):
    """By source, "model" or "lookup". They are there only while the lookup is on."""

    drafted_tokens: dict[str, int]  # that the target has verified
    accepted_tokens: dict[str, int]


class StatsReport(SourceCounts):
    graph_replays: int
    eager_steps: int
    graphs: int
    replays_by_size: dict[str, int]
    host_seconds: float


class PaceReport(TypedDict, total=False):
    """The scheduler's part. It is there only if K varies."""

    steps_by_drafts: dict[str, int]
    estimated_gain: float  # over no drafts, with the option `adaptive`


@dataclass
class DraftStats:
    replays_by_size: Counter[int] = field(default_factory=Counter)  # every captured size is a key
    eager_steps: int = 0
    host_seconds: float = 0
    by_source: Callable[[], Callable[[], SourceCounts]] | None = None  # see Lookup.counts

    def reset(self) -> None:
        self.replays_by_size = Counter(dict.fromkeys(self.replays_by_size, 0))
        self.eager_steps, self.host_seconds = 0, 0

    def report(self) -> StatsReport:
        """With the lookup, it waits for the step that is on the device."""
        sources = self.by_source and self.by_source()
        if sources:
            torch.get_device_module("npu").current_stream().synchronize()
        return self.report_with(sources() if sources else {})

    def report_with(self, sources: SourceCounts) -> StatsReport:
        return {
            "graph_replays": self.replays_by_size.total(),
            "eager_steps": self.eager_steps,
            "graphs": len(self.replays_by_size),
            "replays_by_size": {str(size): n for size, n in sorted(self.replays_by_size.items())},
            "host_seconds": self.host_seconds,
            **sources,
        }
