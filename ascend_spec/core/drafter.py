"""A step of the drafter, top to bottom. Eager steps run `_run`, and graphs are captures of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ascend_spec import ops
from ascend_spec.core.buffers import DraftBuffers, TargetBuffers
from ascend_spec.core.key_lengths import KeyLengths
from ascend_spec.core.lookup import Lookup
from ascend_spec.core.seams import (
    Attention,
    DraftModel,
    Position,
    Replay,
    Setting,
    TargetStates,
    TokenChoice,
)
from ascend_spec.core.stats import DraftStats
from ascend_spec.core.step import Shape, StepPlan
from ascend_spec_graph.audit import AddressAudit

_NO_COUNTS = np.zeros(0, dtype=np.int32)  # those of a step with no request


@dataclass(frozen=True)
class Captured:
    shape: Shape
    passes: int
    replay: Replay
    attention: Attention
    audit: AddressAudit | None


class Drafter:
    def __init__(
        self,
        buffers: DraftBuffers,
        target: TargetBuffers,
        model: DraftModel,
        choose: TokenChoice,
        lookup: Lookup | None = None,
        audited: Callable[[], object] | None = None,
    ) -> None:
        """`audited` gives the runner's tensors that a graph reads, to check before each replay."""
        ops.load()
        self.sizes, self.buffers, self.target = buffers.sizes, buffers, target
        self.model, self.choose, self.lookup, self._audited = model, choose, lookup, audited
        self.other_groups = [buffers.for_another_group(t.shape[1]) for t in target.block_tables[1:]]
        self.graphs: list[Captured] = []  # the smallest first
        self.stats = DraftStats(by_source=lookup.counts) if lookup else DraftStats()

    # A real step is `buffers.upload` and then `draft`. A runner that stores no outcome of its own
    # calls `buffers.accept` between them.

    def draft(
        self,
        plan: StepPlan,
        states: TargetStates,
        setting: Setting,
        decodes: Shape | None,
        valid_counts_cpu: np.ndarray | None,
    ) -> Tensor:
        """The drafts, [reqs, K], of which the first `setting.passes` are new.

        `decodes` is given if every request on every rank decodes with one width. It is the least
        that a graph must hold, and so all data-parallel ranks choose alike.
        """
        if graph := self._graph_for(decodes, setting.passes):
            # The target's states lie in the pool that all graphs share, where ours would wipe them.
            states.stage(self.buffers.states)
            self._replay(graph, plan, setting, valid_counts_cpu)
            self.stats.replays_by_size[graph.shape.rows] += 1
        else:
            shape = Shape(plan.num_rows, plan.num_reqs)
            setting.scope.agree(shape, as_graph=False)
            positions = self._positions(plan, shape, setting.passes, valid_counts_cpu)
            self._run(positions, setting, states.own_rows())
            self.stats.eager_steps += 1
        return self.buffers.drafts_of(plan.num_reqs)

    def dummy_run(
        self, shape: Shape, setting: Setting, uses_bounds: bool, decodes: Shape | None = None
    ) -> None:
        """A step with no request: for profiling, warm-up and idle data-parallel ranks."""
        plan, counts = self._idle(), None if uses_bounds else _NO_COUNTS
        if graph := self._graph_for(decodes, setting.passes):
            self._replay(graph, plan, setting, counts)
            return
        setting.scope.agree(shape, as_graph=False)
        staged = self.buffers.states
        states = staged.new_zeros(shape.rows, staged.shape[1])
        self._run(self._positions(plan, shape, setting.passes, counts), setting, states)

    def _idle(self) -> StepPlan:
        plan = StepPlan.idle()
        self.buffers.upload(plan)
        return plan

    def _positions(
        self, plan: StepPlan, shape: Shape, passes: int, valid_counts_cpu: np.ndarray | None
    ) -> list[Position]:
        """The one way to the buffers, so that capture and replay cannot drift apart."""
        lengths = KeyLengths(self.sizes, plan, shape, valid_counts_cpu)
        numbers = range(max(passes, 1))
        return [Position(number, self.buffers.views(number, shape), lengths) for number in numbers]

    # The draft loop.

    def _run(self, positions: Sequence[Position], setting: Setting, states: Tensor) -> None:
        """Drafts every position into `buffers.tokens`, and publishes the drafts."""
        shape = positions[0].lengths.shape
        if self.target.outcome:
            self.buffers.gather(self.target.outcome, shape.reqs)
        self.fill_metadata(shape, len(positions))
        for position in positions:
            metadata = None
            if setting.attention:
                setting.attention.prepare(position)
                metadata = setting.attention.metadata(position)
            with setting.scope.enter(position, metadata):
                for_head, states = self.forward(position, setting, states)
                if setting.passes:
                    tokens = self.choose(self.model.logits(for_head), position)
                    self.buffers.tokens[position.number, : len(tokens)].copy_(tokens)
        self.publish(shape, setting.passes)

    def fill_metadata(self, shape: Shape, num_positions: int) -> None:
        """One launch serves all positions, because nothing that it writes depends on a draft."""
        if self.target.refresh_tables:
            self.target.refresh_tables()
        groups = zip([self.buffers, *self.other_groups], self.target.block_tables, strict=True)
        for b, table in groups:
            torch.ops.ascend_spec.fill_metadata(
                *(b.plan, b.next_ids, b.rejected, self.target.input_ids, table),
                *(b.seq_lens, b.input_ids, b.sample_rows, b.sample_sources, b.positions),
                *(b.slots, b.block_tables, b.visible_keys, b.exact_rows),
                num_rows=shape.rows,
                num_reqs=shape.reqs,
                num_positions=num_positions,
                verify_rows=self.sizes.verify_width,
                max_model_len=self.sizes.max_model_len,
                cores=ops.vector_cores(),
                **vars(self.sizes.layout),
            )

    def forward(self, position: Position, setting: Setting, states: Tensor) -> Sequence[Tensor]:
        """A position's states for the head, and for the next one. Each has one row a request."""
        model, scope = self.model, setting.scope
        if position.number == 0:
            states = model.first_states(states)
        ids, rotary = position.views.input_ids, model.rotary_positions(position)
        outputs = model.forward(*scope.arrange(position, ids, rotary, states))
        if position.number or not setting.passes:
            return [output[: position.lengths.shape.reqs] for output in outputs]
        return self._last_accepted(position, setting, outputs)

    def _last_accepted(
        self, position: Position, setting: Setting, outputs: Sequence[Tensor]
    ) -> list[Tensor]:
        """The row that each request drafts on from. That of a split prefill lies on one rank."""
        b, reqs, scope = self.buffers, position.lengths.shape.reqs, setting.scope
        own, sources = scope.locate(position, b.sample_rows[:reqs], b.sample_sources[:reqs])
        rows = [output.index_select(0, own) for output in outputs]
        if sources is None:
            return rows
        owned = scope.gather(torch.stack(rows, dim=1)).index_select(0, sources)
        return [state.contiguous() for state in owned.unbind(1)]

    def publish(self, shape: Shape, passes: int) -> None:
        """A dummy run has no live request, and leaves the last step's drafts for the next step."""
        b = self.buffers
        drafts, is_live = b.drafts_of(shape.reqs), b.plan[0, :1] > 0
        drafts.copy_(torch.where(is_live, b.tokens[:, : shape.reqs].T.long(), drafts))
        if self.lookup:
            self.lookup.revise(b, self.target.input_ids, drafts, passes)

    # Graphs. Each holds all the positions of a step.

    def capture(self, shape: Shape, setting: Setting, uses_bounds: bool) -> None:
        assert setting.attention is not None
        counts = None if uses_bounds else _NO_COUNTS
        setting.scope.agree(shape, as_graph=True)
        positions = self._positions(self._idle(), shape, setting.passes, counts)
        work = partial(self._run, positions, setting, self.buffers.states[: shape.rows])
        replay = setting.attention.capture(positions, work)
        audit = None
        if self._audited:
            audit = AddressAudit(self._read_by_graph(positions, setting.attention))
        self.graphs.append(Captured(shape, setting.passes, replay, setting.attention, audit))
        self.graphs.sort(key=lambda graph: graph.shape)
        self.stats.replays_by_size[shape.rows] += 0

    def has_captured(self, shape: Shape, passes: int) -> bool:
        return any((graph.shape, graph.passes) == (shape, passes) for graph in self.graphs)

    def _graph_for(self, decodes: Shape | None, passes: int) -> Captured | None:
        """With a fixed K, a step that needs no draft takes any graph, and drops the drafts."""
        if decodes is None:
            return None
        takes_any = not passes and all(graph.passes for graph in self.graphs)
        for graph in self.graphs:
            holds = graph.shape.reqs >= decodes.reqs and graph.shape.width == decodes.width
            if holds and (takes_any or passes == graph.passes):
                return graph
        return None

    def _replay(
        self, graph: Captured, plan: StepPlan, setting: Setting, valid_counts_cpu: np.ndarray | None
    ) -> None:
        setting.scope.agree(graph.shape, as_graph=True)
        positions = self._positions(plan, graph.shape, graph.passes, valid_counts_cpu)
        if graph.audit:
            graph.audit.check(self._read_by_graph(positions, graph.attention))
        graph.replay(positions)

    def _read_by_graph(self, positions: list[Position], attention: Attention) -> dict[str, object]:
        assert self._audited is not None
        metadata = [attention.metadata(position) for position in positions]
        own = {"buffers": self.buffers, "lookup": self.lookup and vars(self.lookup)}
        return {**own, "position": metadata, "runner": self._audited()}
