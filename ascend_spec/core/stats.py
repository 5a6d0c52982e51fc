"""What the drafter has done, for the `ascend_spec_stats` RPC and /metrics."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypedDict


class SourceCounts(TypedDict, total=False):
    """By source, "model" or "lookup". They are there only with the option `lookup`."""

    drafted_tokens: dict[str, int]  # that the target has verified
    accepted_tokens: dict[str, int]


class StatsReport(SourceCounts):
    graph_replays: int
    eager_steps: int
    graphs: int
    replays_by_size: dict[str, int]
    host_seconds: float


@dataclass
class DraftStats:
    replays_by_size: Counter[int] = field(default_factory=Counter)  # every captured size is a key
    eager_steps: int = 0
    host_seconds: float = 0
    by_source: Callable[[], SourceCounts] = SourceCounts

    def reset(self) -> None:
        self.replays_by_size = Counter(dict.fromkeys(self.replays_by_size, 0))
        self.eager_steps, self.host_seconds = 0, 0

    def report(self) -> StatsReport:
        return {
            "graph_replays": self.replays_by_size.total(),
            "eager_steps": self.eager_steps,
            "graphs": len(self.replays_by_size),
            "replays_by_size": {str(size): n for size, n in sorted(self.replays_by_size.items())},
            "host_seconds": self.host_seconds,
            **self.by_source(),
        }
