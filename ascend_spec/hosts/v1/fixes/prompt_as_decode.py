"""A prompt chunk of K + 1 tokens has the shape of a decode, and so replays the decode graph.

The sharded backend treats it as a prefill, and builds none of what that graph's update reads.
"""

from collections.abc import Callable
from typing import Any

from ascend_spec.hosts.v1.fixes.seams import around


def apply(runner: Any) -> None:
    def choose_graph(stock: Callable[..., Any], **batch: Any) -> Any:
        is_dummy = batch.get("force_uniform_decode") is not None
        if not is_dummy and runner.pcp_manager.num_prefill_reqs:
            batch["force_uniform_decode"] = False
        return stock(**batch)

    around(runner, "_determine_batch_execution_and_padding", choose_graph)
