"""The probe of probe.py, for runner V2. Its steps have the same fields."""

from contextlib import ExitStack, nullcontext
from functools import partial
from unittest.mock import patch

import torch
from vllm.distributed.parallel_state import graph_capture

from ascend_spec.hosts.v2.watch import gained
from ascend_spec_graph.cost import counting_cost, recording_collectives
from tests.harness.loop_taps import LoopTaps
from tests.harness.probe import SharedProbe, tapped

LOOP_TAPS = LoopTaps()


class Probe(SharedProbe):
    def own_drafter(self):
        return self.model_runner.speculator

    def capture_again(self, shape, passes):
        with torch.inference_mode(), graph_capture(self.device):
            self.own_drafter().capture_decodes(shape, passes)

    def count_graphs(self):
        """The target's and the draft's, of decodes."""
        return len(self.model_runner.cudagraph_manager.graphs), len(self.own_drafter().core.graphs)

    def real_blocks(self, cache):
        return cache[1:]  # the runner clears block 0 after a dummy run

    def idle_step(self):
        """What an idle data-parallel rank does. This drafter never has to ask the others."""
        self.execute_dummy_batch()
        return 0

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

    def _propose(self, stock, *args, **step):
        replays, before = self._replays(), len(self.collectives)
        with self.counting() as cost:
            drafts = stock(*args, **step)
        if step.get("dummy_run"):
            return drafts
        sync, taps = step["dp_sync_state"], tapped()
        if taps["logits"] is None:
            taps["logits"] = LOOP_TAPS.of(len(drafts))
        self.steps.append(
            self.step
            | taps
            | {
                "drafts": drafts[:, : step["num_speculative_tokens"]].clone(),
                "replayed": self._replays() > replays,
                "uniform_decode": sync is None
                or bool(sync.uniform_token_count and sync.num_reqs <= 4),
                "cost": cost,
                "target_collectives": self.collectives[:before],
                "draft_collectives": self.collectives[before:],
            }
        )
        self.collectives.clear()
        return drafts
