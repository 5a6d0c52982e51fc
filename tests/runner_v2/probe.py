"""The probe of harness/probe.py, for runner V2. Its steps have the same fields."""

import os
from contextlib import ExitStack, nullcontext
from functools import partial
from unittest.mock import patch

import torch

from ascend_spec.hosts.v2.watch import gained
from ascend_spec.observe.taps import Taps
from ascend_spec_graph.audit import AddressAudit
from ascend_spec_graph.cost import counting_cost, recording_collectives
from tests.harness.engine import WITHOUT_FIX, leave_out, on_host

TAPS = Taps(logits_only=True)
leave_out(os.environ.get(WITHOUT_FIX))


def _graph_managers(speculator):
    return speculator.prefill_cudagraph_manager, speculator.decode_cudagraph_manager


def _no_draft_graphs(speculator):
    return [patch.object(own, "_graphs_captured", False) for own in _graph_managers(speculator)]


def _optimistic_lengths(speculator):
    """As the stock speculator has them: the last copy of each query sees the most keys."""
    offsets, upload = speculator.table.on_device.row_offsets, speculator.table.upload
    return [patch.object(speculator.table, "upload", lambda: (upload(), offsets.add_(100)))]


def _rebind(speculator):
    return [patch.object(speculator, "draft_tokens", speculator.draft_tokens.clone())]


FAULTS = {own.__name__[1:]: own for own in (_no_draft_graphs, _optimistic_lengths, _rebind)}


class Probe:
    def _wrap(self, owner, method, wrapper):
        wrapped = partial(wrapper, getattr(owner, method))
        self.patches.enter_context(patch.object(owner, method, wrapped))

    def start_recording(self, count_ops=False):
        runner = self.model_runner
        self.steps, self.patches, self.collectives = [], ExitStack(), []
        self.counting = counting_cost if count_ops else nullcontext
        if runner.speculator:
            self.patches.enter_context(recording_collectives(self.collectives))
            self._wrap(runner, "execute_model", self._execute)
            self._wrap(runner, "sample", self._sample)
            self._wrap(runner.speculator, "propose", self._propose)
            for graphs in _graph_managers(runner.speculator):
                self._wrap(graphs, "run_fullgraph", self._replay)

    def _execute(self, stock, scheduled, *args, **kwargs):
        self.preempted = len(scheduled.preempted_req_ids or ())
        return stock(scheduled, *args, **kwargs)

    def _sample(self, stock, states, batch, masks):
        output, counts, _ = result = stock(states, batch, masks)
        drafts, ends = batch.num_draft_tokens_per_req, batch.query_start_loc_np[1:]
        offered = [0] * batch.num_reqs if drafts is None else drafts.tolist()
        rows = [row for n, end in zip(offered, ends, strict=False) for row in range(end - n, end)]
        lengths = batch.seq_lens_np[: batch.num_reqs]
        self.step = {
            "requests": list(batch.req_ids),
            "offered": offered,
            "offered_ids": batch.input_ids[torch.tensor(rows, dtype=torch.int64).to(counts.device)],
            "scheduled": batch.num_scheduled_tokens.tolist(),
            "mid_prompt": counts == 0,
            "in_prompt": (lengths - batch.num_scheduled_tokens < batch.prefill_len_np).tolist(),
            "sampled": gained(output.sampled_token_ids, counts),
            "preempted": self.preempted,
        }
        return result

    def _replay(self, stock, graph):
        self.replays += 1
        return stock(graph)

    def _propose(self, stock, *args, **step):
        self.replays, before = 0, len(self.collectives)
        with self.counting() as cost:
            drafts = stock(*args, **step)
        if step.get("dummy_run"):
            return drafts
        taps = TAPS.snapshot()
        self.steps.append(
            self.step
            | {name: taps.get(name) for name in ("modelled", "looked_up")}
            | {
                "drafts": drafts[:, : step["num_speculative_tokens"]].clone(),
                "logits": taps["logits"].transpose(0, 1) if taps else None,
                "replays": self.replays,
                "cost": cost,
                "target_collectives": self.collectives[:before],
                "draft_collectives": self.collectives[before:],
            }
        )
        self.collectives.clear()
        return drafts

    def stop_recording(self):
        self.patches.close()
        return [{key: on_host(value) for key, value in step.items()} for step in self.steps]

    def sabotage(self, fault):
        self.faults = ExitStack()
        for change in FAULTS[fault](self.model_runner.speculator):
            self.faults.enter_context(change)

    def repair(self):
        self.faults.close()

    def note_addresses(self):
        self.addresses = AddressAudit(self.model_runner.speculator.read_by_graphs())

    def check_addresses(self):
        self.addresses.check(self.model_runner.speculator.read_by_graphs())

    def drafter_class(self):
        return type(self.model_runner.speculator).__name__
