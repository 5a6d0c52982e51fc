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
from ascend_spec.core.seams import DraftModel, Host, Position, TargetStates, TaskUpdate, TokenChoice
from ascend_spec.core.stats import DraftStats
from ascend_spec.core.step import Shape, Sizes, StepPlan
from ascend_spec_graph.audit import AddressAudit
from ascend_spec_graph.updatable import GraphResources, UpdatableGraph


@dataclass(frozen=True)
class _Captured:
    graph: UpdatableGraph
    update: TaskUpdate
    audit: AddressAudit | None


class Drafter:
    def __init__(
        self,
        sizes: Sizes,
        buffers: DraftBuffers,
        target: TargetBuffers,
        model: DraftModel,
        choose: TokenChoice,
        audited: Callable[[], object] | None = None,
    ) -> None:
        """`audited` gives the host's tensors that a graph reads, to check before each replay."""
        ops.load()
        self.sizes, self.buffers, self.target = sizes, buffers, target
        self.model, self.choose, self._audited = model, choose, audited
        self.graphs: dict[Shape, _Captured] = {}
        self.stats = DraftStats()
        self.lookup: Lookup | None = None
        if sizes.lookup:
            max_reqs = len(buffers.states) // sizes.verify_width
            self.lookup = Lookup(sizes, max_reqs, buffers.plan.device)
            self.stats.by_source = self.lookup.counts

    # A real step is `accept` and then `draft`. Between them, the host starts to fetch the counts.

    def accept(self, plan: StepPlan, sampled: Tensor) -> tuple[Tensor, Tensor]:
        """Each request's next token, and how many it gained. `sampled` is [reqs, 1 or more]."""
        sizes, b = self.sizes, self.buffers
        if sizes.window is not None:
            plan.narrow_to(sizes.window, sizes.layout.span)
        self._upload(plan)
        outputs = (b.next_ids, b.valid_counts, b.rejected, b.seq_lens)
        torch.ops.ascend_spec.accept_tokens(
            b.plan, sampled, *outputs, sizes.vocab_size, sizes.max_model_len
        )
        own = b.for_batch(plan.num_reqs)
        return own.next_ids, own.valid_counts

    def draft(
        self,
        plan: StepPlan,
        states: TargetStates,
        host: Host,
        padded: Shape | None,
        valid_counts_cpu: np.ndarray | None,
    ) -> Tensor:
        """The drafts, [reqs, K]. `padded` is the shape of the target's decode graph, if it ran."""
        if padded is not None and padded in self.graphs:
            # The target's states lie in the pool that all graphs share, where ours would wipe them.
            states.stage(self.buffers.for_batch(plan.num_reqs).states)
            self._replay(self._begin(plan, padded, host, valid_counts_cpu), host)
            self.stats.replays_by_size[padded.rows] += 1
        else:
            positions = self._begin(
                plan, Shape(plan.num_rows, plan.num_reqs), host, valid_counts_cpu
            )
            self._run(positions, host, states.own_rows())
            self.stats.eager_steps += 1
        return self.buffers.for_batch(plan.num_reqs).drafts

    def dummy_run(
        self, shape: Shape, host: Host, uses_bounds: bool, resources: GraphResources | None = None
    ) -> None:
        """A step with no request: for profiling, warm-up, capture and idle data-parallel ranks.

        With `resources` it runs as a graph, which it captures the first time.
        """
        plan = StepPlan.idle()
        self._upload(plan)
        positions = self._begin(plan, shape, host, None if uses_bounds else plan.drafts)
        if resources is None:
            staged = self.buffers.states
            self._run(positions, host, staged.new_zeros(shape.rows, staged.shape[1]))
        elif shape in self.graphs:
            self._replay(positions, host)
        else:
            self._capture(positions, host, resources)

    def _upload(self, plan: StepPlan) -> None:
        table = self.buffers.for_batch(plan.num_reqs).plan
        # New pinned memory each step: the last step's copy may not have read its own yet.
        staged = torch.empty(table.shape, dtype=torch.int32, pin_memory=True)
        plan.write_table(staged.numpy())
        table.copy_(staged, non_blocking=True)

    def _begin(
        self, plan: StepPlan, shape: Shape, host: Host, valid_counts_cpu: np.ndarray | None
    ) -> list[Position]:
        """The one way to the buffers, so that capture and replay cannot drift apart."""
        host.scope.agree(shape)
        lengths = KeyLengths(self.sizes, plan, shape, valid_counts_cpu)
        numbers = range(self.sizes.num_positions)
        return [Position(number, self.buffers.views(number, shape), lengths) for number in numbers]

    # The draft loop.

    def _run(self, positions: Sequence[Position], host: Host, states: Tensor) -> None:
        """Drafts every position into `buffers.tokens`, and publishes the drafts."""
        shape = positions[0].lengths.shape
        self.fill_metadata(shape)
        for position in positions:
            metadata = None
            if host.attention:
                host.attention.prepare(position)
                metadata = host.attention.metadata(position)
            with host.scope.enter(position, metadata):
                logits, states = self.forward(position, host, states)
                self.buffers.tokens[position.number, : len(logits)].copy_(self.choose(logits))
        self.publish(shape)

    def publish(self, shape: Shape) -> None:
        """A dummy run has no live request, and leaves the last step's drafts for the next step."""
        if self.lookup:
            self.lookup.publish(self.buffers, self.target, shape)
            return
        own, is_live = self.buffers.for_batch(shape.reqs), self.buffers.plan[0, :1] > 0
        own.drafts.copy_(torch.where(is_live, own.tokens.long(), own.drafts))

    def fill_metadata(self, shape: Shape) -> None:
        """One launch serves all positions, because nothing that it writes depends on a draft."""
        b, layout = self.buffers, self.sizes.layout
        torch.ops.ascend_spec.fill_metadata(
            *(b.plan, b.seq_lens, b.next_ids, b.rejected),
            *(self.target.input_ids, self.target.block_table),
            *(b.input_ids, b.sample_rows, b.sample_sources, b.positions, b.slots, b.block_tables),
            *(b.visible_keys, b.exact_rows),
            num_rows=shape.rows,
            num_reqs=shape.reqs,
            max_model_len=self.sizes.max_model_len,
            block_size=layout.block_size,
            world=layout.world,
            rank=layout.rank,
            interleave=layout.interleave,
            pcp_size=layout.pcp_size,
            pcp_rank=layout.pcp_rank,
            cores=ops.vector_cores(),
        )

    def forward(self, position: Position, host: Host, states: Tensor) -> tuple[Tensor, Tensor]:
        """A position's logits, and the next one's states. Each has one row a request."""
        model, views = self.model, position.views
        if position.number == 0:
            states = model.first_states(states)
        inputs = host.scope.pad(views.input_ids, model.rotary_positions(position), states)
        for_head, for_next = (output[: len(states)] for output in model.forward(*inputs))
        if position.number == 0:
            for_head, for_next = self._last_accepted(position.lengths, host, for_head, for_next)
        return model.logits(for_head), for_next

    def _last_accepted(self, lengths: KeyLengths, host: Host, *states: Tensor) -> list[Tensor]:
        """The row that each request drafts on from. That of a split prefill lies on one rank."""
        b, reqs = self.buffers, lengths.shape.reqs
        rows = [state.index_select(0, b.sample_rows[:reqs]) for state in states]
        if not lengths.plan.is_split:
            return rows
        gathered = host.scope.gather(torch.stack(rows, dim=1))
        owned = gathered.index_select(0, b.sample_sources[:reqs])
        return [state.contiguous() for state in owned.unbind(1)]

    # Graphs: one a shape, which holds all K positions.

    def _capture(self, positions: list[Position], host: Host, resources: GraphResources) -> None:
        assert host.attention is not None
        shape = positions[0].lengths.shape
        draft = partial(self._run, positions, host, self.buffers.states[: shape.rows])
        with host.attention.recording(positions) as update:
            graph = UpdatableGraph(draft, resources)
        audit = AddressAudit(self._read_by_graph(positions, host)) if self._audited else None
        self.graphs[shape] = _Captured(graph, update, audit)
        self.stats.replays_by_size[shape.rows] += 0

    def _replay(self, positions: list[Position], host: Host) -> None:
        captured = self.graphs[positions[0].lengths.shape]
        if captured.audit:
            captured.audit.check(self._read_by_graph(positions, host))
        captured.graph.replay(partial(captured.update, positions))

    def _read_by_graph(self, positions: list[Position], host: Host) -> dict[str, object]:
        assert host.attention is not None
        assert self._audited is not None
        metadata = [host.attention.metadata(position) for position in positions]
        own = {"buffers": self.buffers, "lookup": self.lookup and vars(self.lookup)}
        return {**own, "position": metadata, "host": self._audited()}
