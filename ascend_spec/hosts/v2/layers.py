"""The draft's attention layers by KV cache group, and the core's `Attention` over them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.model_executor.layers.attention import MLAAttention
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.platforms import current_platform
from vllm.v1.worker.utils import AttentionGroup
from vllm_ascend.compilation.updatable_graph import UpdatableGraph as TaskGraph
from vllm_ascend.worker.v2.utils import torch_npu_graph_wrapper

from ascend_spec.core.drafter import Drafter
from ascend_spec.core.seams import Position, Replay
from ascend_spec.hosts.v2.attention import (
    AttentionKind,
    GroupedQuery,
    Latent,
    Metadata,
    task_lengths,
)
from ascend_spec.hosts.v2.host_types import Runner
from ascend_spec.hosts.v2.scope import StepScope
from ascend_spec_graph.updatable import GraphResources, UpdatableGraph


class CacheGroups:
    """The block tables of the draft's groups, in the blocks that attention reads."""

    def __init__(self, runner: Runner, groups: Sequence[AttentionGroup]) -> None:
        self.groups = groups
        # By batch row, and of the whole batch under PCP too.
        self._managed = [
            runner.block_tables.input_block_tables[g.kv_cache_group_id] for g in groups
        ]
        (self.block_size,) = {g.kernel_block_size or g.kv_cache_spec.block_size for g in groups}
        # The host may yet move a group's own buffer for the mapped table, so we keep ours.
        self._mapped = [
            table.new_zeros(1, len(table), table.shape[1] * self._parts(group))
            for group, table in zip(groups, self._managed, strict=True)
        ]

    def _parts(self, group: AttentionGroup) -> int:
        return group.kv_cache_spec.block_size // self.block_size

    def tables(self) -> tuple[Tensor, ...]:
        """Where a block of the cache holds several of attention's, this maps them anew."""
        return tuple(map(_mapped, self.groups, self._managed, self._mapped))


def _mapped(group: AttentionGroup, table: Tensor, into: Tensor) -> Tensor:
    return replace(group, kernel_block_table=into).map_to_kernel_block_table(table)


class DraftLayers:
    def __init__(
        self,
        runner: Runner,
        by_name: Mapping[str, AttentionLayerBase],
        cache: CacheGroups,
        drafter: Drafter,
    ) -> None:
        self.runner, self.by_name = runner, by_name
        self.groups = list(zip(cache.groups, [drafter.buffers, *drafter.other_groups], strict=True))
        backends: list[Any] = [layer.impl for layer in by_name.values()]
        self.is_latent = isinstance(next(iter(by_name.values())), MLAAttention)
        self.kind: AttentionKind = (
            Latent(backends, len(drafter.buffers.input_ids))
            if self.is_latent
            else GroupedQuery(backends, runner.device)
        )


@dataclass(frozen=True)
class StepAttention:
    layers: DraftLayers
    scope: StepScope
    targets: Mapping[str, Metadata] | None = None  # by layer, unless the step is of even decodes

    def prepare(self, position: Position) -> None:
        if self.layers.is_latent:
            self.layers.kind.prepare(self.scope.own_rows(position, position.views.positions))

    def metadata(self, position: Position) -> dict[str, Metadata]:
        by_layer: dict[str, Metadata] = {}
        for group, buffers in self.layers.groups:
            own = position._replace(views=buffers.views(position.number, position.lengths.shape))
            names = group.layer_names
            by_layer |= dict.fromkeys(names, self._of_group(own, names[0]))
        return by_layer

    def _of_group(self, position: Position, layer: str) -> Metadata:
        """Only the target knows PCP's shares, and MLA's chunks of a prompt's earlier keys."""
        kind, split = self.layers.kind, self.scope.split
        if position.number or not self.targets or not (split or self.layers.is_latent):
            return kind.own(position)
        slots = position.lengths.plan.slots
        assert slots is not None
        requests = np.arange(len(slots))
        if split:
            by_slot = np.zeros(slots.max() + 1, dtype=np.int64)
            by_slot[slots] = requests
            requests = by_slot[split._local_batch.idx_mapping_np]
        return kind.borrowed(position, self.targets[layer], requests)

    def capture(self, positions: Sequence[Position], work: Callable[[], None]) -> Replay:
        # The target's update stream, so that the two graphs' updates stay in order.
        pool = current_platform.get_global_graph_pool()
        resources, tasks = GraphResources(pool, self.layers.runner.update_stream), TaskGraph()
        graph = UpdatableGraph(work, resources, tasks, torch_npu_graph_wrapper)
        return lambda positions: graph.replay(lambda stream: _update(tasks, positions, stream))


def _update(graph: TaskGraph, positions: Sequence[Position], stream: torch.Stream) -> None:
    """Each position has captured equally many tasks. Their block tables stay as they were."""
    each, bound = len(graph.tasks) // len(positions), []
    for position in positions:
        ends, keys = task_lengths(position)
        # Under the names of both attention ops.
        lengths = dict.fromkeys(("actual_seq_lengths", "actual_seq_qlen"), ends)
        lengths |= dict.fromkeys(("actual_seq_lengths_kv", "actual_seq_kvlen"), keys)
        bound += [task.bind(lengths) for task in graph.tasks[position.number * each :][:each]]
    graph.update(stream, tuple(bound))
