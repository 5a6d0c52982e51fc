"""The draft's attention layers, and the core's `Attention` over whichever kind they are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from vllm.config import VllmConfig, get_layers_from_vllm_config
from vllm.model_executor.layers.attention import Attention as AttentionLayer
from vllm_ascend.attention.utils import AscendCommonAttentionMetadata
from vllm_ascend.spec_decode.eagle_proposer import AscendEagleProposer

from ascend_spec.core.seams import Position, TaskUpdate
from ascend_spec.hosts.v1.attention.context_parallel import ShardedAttention
from ascend_spec.hosts.v1.attention.gqa import PagedAttention
from ascend_spec.hosts.v1.attention.graph_tasks import GraphTasks
from ascend_spec.hosts.v1.host_types import AttentionMetadata
from ascend_spec.hosts.v1.scope import StepScope


class AttentionKind(Protocol):
    def prepare(self, position: Position) -> None: ...

    def metadata(
        self, position: Position, target: AscendCommonAttentionMetadata | None
    ) -> AttentionMetadata:
        """`target` is the target's own metadata. A dummy run has none, and a graph needs none."""


@dataclass(frozen=True)
class DraftLayers:
    by_name: dict[str, AttentionLayer]
    kind: AttentionKind
    backend: type
    config: VllmConfig

    @classmethod
    def of(cls, proposer: AscendEagleProposer, uses_bounds: bool) -> "DraftLayers":
        runner, drafter, group = proposer.runner, proposer.core, proposer.draft_attn_groups[0]
        layers = get_layers_from_vllm_config(runner.vllm_config, AttentionLayer)
        own = {name: layers[name] for name in proposer.attn_layer_names}
        kind: AttentionKind
        if runner.use_cp:
            builder, table = group.get_metadata_builder(), drafter.target.block_table
            kind = ShardedAttention(runner, builder, drafter.sizes, table, uses_bounds)
        else:
            kind = PagedAttention(
                proposer.attn_mask_builder, [layer.impl for layer in own.values()]
            )
        return cls(own, kind, group.backend, runner.vllm_config)


@dataclass(frozen=True)
class StepAttention:
    layers: DraftLayers
    scope: StepScope
    target: AscendCommonAttentionMetadata | None = None

    def prepare(self, position: Position) -> None:
        self.layers.kind.prepare(position)

    def metadata(self, position: Position) -> dict[str, AttentionMetadata]:
        return dict.fromkeys(self.layers.by_name, self.layers.kind.metadata(position, self.target))

    @contextmanager
    def recording(self, positions: Sequence[Position]) -> Iterator[TaskUpdate]:
        with self.scope.enter(positions[0], None) as context:
            tasks = GraphTasks(
                positions, self.metadata, context, self.layers.backend, self.layers.config
            )
            with tasks.recording():
                yield tasks.update
