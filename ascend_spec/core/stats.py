"""What the drafter has done, for the `ascend_spec_stats` RPC and /metrics."""

import functools
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass
class DraftStats:
    replays_by_size: Counter[int] = field(default_factory=Counter)  # every captured size is a key
    eager_steps: int = 0
    host_seconds: float = 0

    def report(self) -> dict[str, Any]:
        return {
            "graph_replays": self.replays_by_size.total(),
            "eager_steps": self.eager_steps,
            "graphs": len(self.replays_by_size),
            "replays_by_size": {str(size): n for size, n in sorted(self.replays_by_size.items())},
            "host_seconds": self.host_seconds,
        }


def timed(method: Method) -> Method:
    """Adds a method's wall time to its object's `stats`."""

    @functools.wraps(method)
    def timing(owner: Any, *args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = method(owner, *args, **kwargs)
        owner.stats.host_seconds += time.perf_counter() - start
        return result

    return cast(Method, timing)
