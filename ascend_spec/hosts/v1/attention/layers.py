"""The draft's attention layers, and the core's `Attention` over whichever kind they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from vllm.config import get_layers_from_vllm_config
from vllm.model_executor.layers.attention import MLAAttention
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.platforms import current_platform
from vllm_ascend.attention.utils import AscendCommonAttentionMetadata
from vllm_ascend.spec_decode.eagle_proposer import AscendEagleProposer

from ascend_spec.core.seams import Position, Replay
from ascend_spec.hosts.common.angles import Angles
from ascend_spec.hosts.v1.attention.context_parallel import ShardedAttention, ShardMasks
from ascend_spec.hosts.v1.attention.gqa import PagedAttention
from ascend_spec.hosts.v1.attention.graph_tasks import GraphTasks
from ascend_spec.hosts.v1.attention.mla import LatentAttention, ShardedLatentAttention
from ascend_spec.hosts.v1.attention.sparse import SparseAttention
from ascend_spec.hosts.v1.host_types import AttentionMetadata, Runner
from ascend_spec.hosts.v1.scope import StepScope
from ascend_spec_graph.updatable import GraphResources, UpdatableGraph


class AttentionKind(Protocol):
    def prepare(self, position: Position) -> None: ...

    def metadata(
        self, position: Position, target: AscendCommonAttentionMetadata | None
    ) -> AttentionMetadata:
        """`target` is the target's own metadata. A dummy run has none, and a graph needs none."""


@dataclass(frozen=True)
class DraftLayers:
    by_name: dict[str, AttentionLayerBase]
    kind: AttentionKind
    backend: type
    runner: Runner

    @classmethod
    def of(cls, proposer: AscendEagleProposer, uses_bounds: bool) -> "DraftLayers":
        config, group = proposer.runner.vllm_config, proposer.draft_attn_groups[0]
        layers = get_layers_from_vllm_config(config, AttentionLayerBase)
        own = {name: layers[name] for name in proposer.attn_layer_names}
        kind = _kind(proposer, list(own.values()), uses_bounds)
        return cls(own, kind, group.backend, proposer.runner)


def _kind(
    proposer: AscendEagleProposer, layers: list[AttentionLayerBase], uses_bounds: bool
) -> AttentionKind:
    runner, drafter = proposer.runner, proposer.core
    builder = proposer.draft_attn_groups[0].get_metadata_builder()
    backends, masks = [layer.impl for layer in layers], None
    if getattr(layers[0], "use_sparse", False):
        return SparseAttention(runner, builder, backends, drafter.buffers)
    if runner.use_cp:
        masks = ShardMasks(runner, drafter.sizes, drafter.target.block_tables[0], uses_bounds)
    if not isinstance(layers[0], MLAAttention):
        if masks:
            return ShardedAttention(runner, builder, masks)
        return PagedAttention(proposer.attn_mask_builder, backends)
    angles = Angles(backends[0].rotary_emb.cos_sin_cache, len(drafter.buffers.input_ids))  # type: ignore[attr-defined]
    if masks:
        return ShardedLatentAttention(runner, builder, angles, masks, drafter.buffers)
    return LatentAttention(builder, angles, backends)


@dataclass(frozen=True)
class StepAttention:
    layers: DraftLayers
    scope: StepScope
    target: AscendCommonAttentionMetadata | None = None

    def prepare(self, position: Position) -> None:
        self.layers.kind.prepare(position)

    def metadata(self, position: Position) -> dict[str, AttentionMetadata]:
        return dict.fromkeys(self.layers.by_name, self.layers.kind.metadata(position, self.target))

    def capture(self, positions: Sequence[Position], work: Callable[[], None]) -> Replay:
        layers = self.layers
        # The target's update stream, so that the two graphs' updates stay in order.
        pool = current_platform.get_global_graph_pool()
        resources = GraphResources(pool, layers.runner.update_stream)
        if isinstance(layers.kind, SparseAttention):  # it has no task to update
            graph = UpdatableGraph(work, resources)
            return lambda positions: graph.replay(lambda stream: None)
        with self.scope.enter(positions[0], None) as context:
            config = layers.runner.vllm_config
            tasks = GraphTasks(positions, self.metadata, context, layers.backend, config)
            with tasks.recording():
                graph = UpdatableGraph(work, resources)
        return lambda positions: graph.replay(partial(tasks.update, positions))
