"""With prefix caching, a chunk that starts within a block and crosses its end spoils the cache.

That block keeps the state from where the chunk began, and is cached as the state at its end. The
scheduler aligns only the chunks ahead of a prompt's last two blocks. Here such a chunk is cut short.
"""

from collections.abc import Callable

from vllm.v1.request import Request

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Scheduler

RELIES_ON = ("vllm.v1.core.sched.scheduler:Scheduler._mamba_block_aligned_split",)

is_needed = traits.has_delta_states


def apply_to_scheduler(scheduler: Scheduler) -> None:
    def stop_at_the_edge(
        stock: Callable[..., int], request: Request, tokens: int, *newly_computed: int
    ) -> int:
        tokens = stock(request, tokens, *newly_computed)
        start = request.num_computed_tokens + sum(newly_computed)
        to_the_edge = -start % scheduler.cache_config.block_size
        # A decode has one known token left, and the runner itself saves its state at the edge.
        is_prefill = start < request.num_tokens - 1
        return min(tokens, to_the_edge) if is_prefill and to_the_edge else tokens

    around(scheduler, "_mamba_block_aligned_split", stop_at_the_edge)
