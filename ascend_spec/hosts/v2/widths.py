"""The worker's part of the option `adaptive`: graphs for several widths, and each step's passes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from vllm.config import VllmConfig
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.worker.gpu import cudagraph_utils

from ascend_spec.core.depths import Depth, plan_graphs
from ascend_spec.hosts.common.wrapping import around, meanwhile_around
from ascend_spec.hosts.v2.host_types import Runner

_Shapes = list[tuple[int, int]]  # requests, and rows for each


class Widths:
    """As for a table of K by batch size, the host captures each width that vLLM's config names."""

    def __init__(self, runner: Runner, lookup_fills: bool) -> None:
        self._runner, self._most = runner, runner.num_speculative_steps
        self._lookup_fills, self._plans = lookup_fills, list[dict[Depth, list[int]]]()
        self.passes: int | None = None  # of the draft model in this step, if the scheduler has said
        around(runner, "initialize_kv_cache", self._plan_graphs)
        around(runner, "execute_model", self._note_passes)

    @property
    def graphs(self) -> dict[Depth, list[int]]:
        """The target's, whose manager is built first. Under PCP a size is of one rank's share."""
        return self._plans[0] if self._plans else plan_graphs(self._most, (), self._lookup_fills)

    def reaches(self) -> dict[Depth, int]:
        """The largest batch of each depth. Past the largest graph, no depth has one."""
        full, most = max(self.graphs[Depth.of(self._most)], default=0), self._runner.max_num_reqs
        ranks = self._runner.parallel_config.prefill_context_parallel_size
        return {
            depth: most if max(sizes, default=0) == full else min(max(sizes) * ranks, most)
            for depth, sizes in self.graphs.items()
        }

    def _plan_graphs(self, stock: Callable[..., object], *args: object, **kwargs: object) -> object:
        config: VllmConfig = self._runner.vllm_config
        self._plans.clear()
        with (
            meanwhile_around(config, "get_decode_cudagraph_query_lens", self._all_widths),
            meanwhile_around(cudagraph_utils, "decode_cudagraph_capture_shapes", self._some_shapes),
        ):
            return stock(*args, **kwargs)

    def _all_widths(self, stock: Callable[[int], dict[int, int]], width: int) -> dict[int, int]:
        ((widest, reqs),) = stock(width).items()
        narrowest = widest - self._most if widest > self._most else widest
        return dict.fromkeys(range(narrowest, widest + 1), reqs)

    def _some_shapes(
        self, stock: Callable[..., _Shapes], sizes: Iterable[int], reqs: Mapping[int, int], cap: int
    ) -> _Shapes:
        if len(reqs) == 1:  # the graphs of a draft's later positions
            return stock(sizes, reqs, cap)
        batches = [batch for batch, _ in stock(sizes, {max(reqs): reqs[max(reqs)]}, cap)]
        self._plans.append(plan := plan_graphs(self._most, batches, self._lookup_fills))
        return sorted({(n, min(reqs) + depth.drafts) for depth, own in plan.items() for n in own})

    def _note_passes(
        self, stock: Callable[..., Any], step: SchedulerOutput, *args: Any, **kwargs: Any
    ) -> Any:
        self.passes = getattr(step, "ascend_spec_passes", None)
        return stock(step, *args, **kwargs)
