"""Faults to put into a running drafter. Each returns a context manager that holds the fault."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

import torch

from ascend_spec.core.buffers import DraftBuffers
from ascend_spec.core.lookup import HEADER, SOURCE


def _fault(after_capture):
    def mark(function):
        function.after_capture = after_capture
        return function

    return mark


@_fault(after_capture=False)
def poison(drafter, name, position, value):
    """Overwrites a buffer between its writer and its reader, with a valid but wrong value."""
    core = drafter.core
    buffer = getattr(core.buffers, name)
    fill_metadata, forward = core.fill_metadata, core.forward

    def spoil():
        if torch.npu.is_current_stream_capturing():
            (buffer if position is None else buffer[position]).fill_(value)

    def spoil_then_fill(*sizes):
        spoil()
        fill_metadata(*sizes)

    def spoil_then_forward(at, *args):
        if at.number == position + 1:
            spoil()
        return forward(at, *args)

    if name == "tokens":
        return patch.object(core, "forward", spoil_then_forward)
    if name in ("plan", "next_ids", "rejected", "states"):  # written before that launch
        return patch.object(core, "fill_metadata", spoil_then_fill)
    return _after_fill_in_graphs(drafter, lambda buffers, shape: spoil())


@_fault(after_capture=False)
def share(drafter, field):
    """Position 1 reads a buffer that position 2 has since filled."""
    views = DraftBuffers.views

    def shared_views(buffers, position, shape):
        own = views(buffers, position, shape)
        if position != 1:
            return own
        return replace(own, **{field: getattr(views(buffers, 2, shape), field)})

    return patch.object(DraftBuffers, "views", shared_views)


@_fault(after_capture=True)
def rebind(drafter, name):
    """The graph goes on reading the old tensor, which is still alive."""
    buffers = drafter.core.buffers
    rebound = replace(buffers, **{name: getattr(buffers, name).clone()})
    return patch.object(drafter.core, "buffers", rebound)


@_fault(after_capture=True)
def rebind_and_free(drafter, name):
    buffers = drafter.core.buffers
    drafter.core.buffers = replace(buffers, **{name: getattr(buffers, name).clone()})
    return patch.dict({})


@_fault(after_capture=True)
def poison_when_eager(drafter, name):
    """For a buffer that only context parallelism reads."""
    core, fill_metadata = drafter.core, drafter.core.fill_metadata

    def fill_then_spoil(shape, positions):
        fill_metadata(shape, positions)
        getattr(core.buffers, name).zero_()

    return patch.object(core, "fill_metadata", fill_then_spoil)


@_fault(after_capture=True)
@contextmanager
def no_draft_graphs(drafter):
    with (
        patch.object(drafter.core, "graphs", []),
        patch.object(drafter, "use_cuda_graph", False, create=True),
    ):
        yield


@_fault(after_capture=True)
def rank_1_never_agrees(drafter):
    agree = drafter._ranks.agree if drafter.runner.dp_rank != 1 else lambda shape: [shape] * 2
    return patch.object(drafter._ranks, "agree", agree)


def _script_of(scripts, name):
    return scripts[int(name.split("-")[0])]


@_fault(after_capture=True)
def script_drafts(drafter, scripts):
    """A drafter that reads each request's drafts from its script: a prompt and an output."""
    runner, draft = drafter.runner, drafter.core.draft

    def scripted(plan, *args):
        drafts, count = draft(plan, *args), plan.num_reqs
        known = plan.lengths + 1 - drafter.core.buffers.rejected[:count].cpu().numpy()
        for row, name in enumerate(runner.input_batch.req_ids):
            ahead = _script_of(scripts, name)[known[row] : known[row] + drafts.shape[1]]
            drafts[row, : len(ahead)] = torch.tensor(ahead, dtype=drafts.dtype).to(drafts.device)
        return drafts

    return patch.object(drafter.core, "draft", scripted)


@_fault(after_capture=True)
def poison_stale_slots(drafter, scripts, sentinels=True):
    """Past its end, a joining request's row holds what the target is about to predict.

    Without `sentinels`, the host's own guard is gone: it no longer marks the absent drafts.
    """
    batch = drafter.runner.input_batch
    declare = batch.update_req_spec_token_ids

    def spoil(request):
        script = _script_of(scripts, request.req_id)
        ahead = script[request.num_tokens :]
        row = batch.token_ids_cpu[batch.req_id_to_index[request.req_id]]
        row[request.num_tokens : len(script)] = ahead

    def spoil_and_declare(request, drafts):
        spoil(request)
        declare(request, drafts)
        if not sentinels:
            spoil(request)

    return patch.object(batch, "update_req_spec_token_ids", spoil_and_declare)


def _after_fill_in_graphs(drafter, spoil):
    core, fill_metadata = drafter.core, drafter.core.fill_metadata

    def fill_then_spoil(shape, positions):
        fill_metadata(shape, positions)
        if torch.npu.is_current_stream_capturing():
            spoil(core.buffers, shape)

    return patch.object(core, "fill_metadata", fill_then_spoil)


@_fault(after_capture=False)
def rewrite_block_table(drafter, position):
    """The next position reorders the rows of this one's table, before this one has run."""

    def spoil(buffers, shape):
        table = buffers.block_tables[position, : shape.reqs]
        table.copy_(table.flip(0))

    return _after_fill_in_graphs(drafter, spoil)


@_fault(after_capture=False)
def stale_padding(drafter, position):
    """Padding rows keep a slot from an earlier step."""

    def spoil(buffers, shape):
        slots = buffers.slots[position, : shape.reqs]
        slots.masked_fill_(slots < 0, 5)

    return _after_fill_in_graphs(drafter, spoil)


@_fault(after_capture=False)
def slip(drafter, what):
    """The smallest fault of each classic kind, at position 1 of the graphs alone."""

    def spoil(buffers, shape):
        if what == "stale table":  # as it was when the batch had another order
            table = buffers.block_tables[1, : shape.reqs]
            table.copy_(table.roll(1, 0))
        elif what == "length":  # the copy of the query that has seen one key fewer
            buffers.exact_rows[1].sub_(1).clamp_(min=0)
        elif what == "slot":
            slots = buffers.slots[1, : shape.reqs]
            slots.add_((slots >= 0).int())
        else:
            buffers.positions[1, : shape.reqs].add_(1)

    return _after_fill_in_graphs(drafter, spoil)


@_fault(after_capture=True)
def share_history(drafter):
    """Two requests swap their rows of the history once they have joined."""
    lookup, place = drafter._slots, drafter._slots.place

    def swapped(names, restarted, text):
        rows = place(names, restarted, text)
        return rows if restarted else rows[::-1]

    return patch.object(lookup, "place", swapped)


@_fault(after_capture=True)
def skip_the_first_rates(drafter):
    """A request that joins seems to have had drafts before, so all its rates are 0."""
    lookup, start = drafter.core.lookup, drafter.core.lookup.start

    def started(row, tokens):
        start(row, tokens)
        lookup.history[row, SOURCE].fill_(1)

    return patch.object(lookup, "start", started)


SLIPS = ("stale table", "length", "slot", "position")


class Saboteur:
    """For a worker extension."""

    def sabotage(self, name, *args):
        self.undo_sabotage = ExitStack()
        fault = globals()[name]
        self.undo_sabotage.enter_context(fault(self.own_drafter(), *args))
        self.in_graphs = not fault.after_capture
        if self.in_graphs:
            self._recapture()

    def repair(self):
        self.undo_sabotage.close()
        if self.in_graphs:
            self._recapture()

    def first_requests_history(self, length):
        lookup = self.own_drafter().core.lookup
        return lookup.history[lookup.rows[0], HEADER : HEADER + length].tolist()

    def _recapture(self):
        core = self.own_drafter().core
        old, core.graphs = core.graphs, []
        for graph in reversed(old):
            self.capture_again(graph.shape, graph.passes)
