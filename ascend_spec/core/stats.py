"""What the drafter has done, for the `ascend_spec_stats` RPC and /metrics."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TypedDict


class StatsReport(TypedDict):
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

    def report(self) -> StatsReport:
        return {
            "graph_replays": self.replays_by_size.total(),
            "eager_steps": self.eager_steps,
            "graphs": len(self.replays_by_size),
            "replays_by_size": {str(size): n for size, n in sorted(self.replays_by_size.items())},
            "host_seconds": self.host_seconds,
        }
