"""The probe of probe.py, for runner V1."""

from contextlib import ExitStack, nullcontext
from datetime import timedelta
from unittest.mock import patch

import torch
from vllm.config import CUDAGraphMode
from vllm.distributed import get_dp_group
from vllm_ascend.utils import should_skip_allreduce_across_dp_group

from ascend_spec_graph.cost import counting_cost, recording_collectives
from tests.harness.engine import EMULATED
from tests.harness.probe import SharedProbe, tapped


def _meet_the_other_ranks(runner, for_a_dense_draft):
    """The host's exchange is on the CPU, with no name and half an hour's patience."""
    if runner.dp_size == 1 or should_skip_allreduce_across_dp_group(
        runner.vllm_config, bool(for_a_dense_draft)
    ):
        return
    group, callers = get_dp_group().cpu_group, [None] * runner.dp_size
    own = "the target's exchange" if for_a_dense_draft is None else "the draft's exchange"
    torch.distributed.monitored_barrier(group, timedelta(seconds=60))
    torch.distributed.all_gather_object(callers, own, group)
    assert len(set(callers)) == 1, f"the ranks are at {callers}"


class Probe(SharedProbe):
    def own_drafter(self):
        return self.model_runner.drafter

    def capture_again(self, shape, passes):
        self.own_drafter().dummy_run(shape.rows, shape.reqs, CUDAGraphMode.FULL)

    def start_recording(self, count_ops=False):
        runner = self.model_runner
        self.steps, self.patches = [], ExitStack()
        propose, agree = runner.propose_draft_token_ids, runner._sync_metadata_across_dp
        sample = runner._sample
        agreements, collectives = [], []
        self.patches.enter_context(self._counting_blocking_uploads())
        self.patches.enter_context(recording_collectives(collectives))

        def recorded_agree(*args, **kwargs):
            agreements.append(kwargs.get("is_draft_model"))
            _meet_the_other_ranks(runner, kwargs.get("is_draft_model"))
            return agree(*args, **kwargs)

        def recorded_sample(*args):
            with counting_cost() if count_ops else nullcontext() as self.sampling_cost:
                return sample(*args)

        def recorded_propose(sampled, sampling, scheduled, verified, *args):
            agreements.clear()
            before = len(collectives)
            replays = self._replays()
            with counting_cost() if count_ops else nullcontext() as cost:
                drafts = propose(sampled, sampling, scheduled, verified, *args)
            ids = list(runner.input_batch.req_ids)
            self.steps.append(
                {
                    "requests": ids,
                    "offered": verified.num_draft_tokens if verified else [0] * len(ids),
                    "offered_ids": verified and verified.draft_token_ids.clone(),
                    "scheduled": [scheduled.num_scheduled_tokens[name] for name in ids],
                    "mid_prompt": runner.discard_request_mask.np[: len(ids)].tolist(),
                    "sampled": sampled.clone() if torch.is_tensor(sampled) else sampled,
                    "drafts": drafts.clone() if torch.is_tensor(drafts) else drafts,
                    **tapped(),
                    "uniform_decode": args[-1].uniform,
                    "in_prompt": [
                        runner.requests[name].num_computed_tokens
                        < runner.requests[name].num_prompt_tokens
                        for name in ids
                    ],
                    "blocking_uploads": self.blocking_uploads,
                    "replayed": self._replays() > replays,
                    "preempted": len(scheduled.preempted_req_ids or ()),
                    "agreements": list(agreements),
                    "cost": cost,
                    "sampling_cost": self.sampling_cost,
                    "target_collectives": collectives[:before],
                    "draft_collectives": collectives[before:],
                }
            )
            collectives.clear()
            return drafts

        self.patches.enter_context(
            patch.object(runner, "propose_draft_token_ids", recorded_propose)
        )
        self.patches.enter_context(patch.object(runner, "_sync_metadata_across_dp", recorded_agree))
        self.patches.enter_context(patch.object(runner, "_sample", recorded_sample))

    def _counting_blocking_uploads(self):
        """While the runner prepares a step's inputs."""
        prepare = self.model_runner._prepare_inputs

        def so_far():
            return self.device_counters()["blocking_host_to_device_copies"] if EMULATED else 0

        def counted(*args):
            before, prepared = so_far(), prepare(*args)
            self.blocking_uploads = so_far() - before
            return prepared

        return patch.object(self.model_runner, "_prepare_inputs", counted)

    def idle_step(self):
        """What an idle data-parallel rank does. Returns the drafter's agreement calls."""
        runner = self.model_runner
        agree = runner._sync_metadata_across_dp
        with patch.object(runner, "_sync_metadata_across_dp", side_effect=agree) as spy:
            self.execute_dummy_batch()
        return sum("is_draft_model" in call.kwargs for call in spy.call_args_list)
