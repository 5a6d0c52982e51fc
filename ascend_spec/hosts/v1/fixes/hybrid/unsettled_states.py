"""A request loses its recurrent state if it has fewer rows than its last step accepted tokens.

With no drafts, or after sitting out a step, it starts from its first slot. With too few, the kernel
gives up on the batch. So ahead of such a step, the accepted state is moved to the first slot.
"""

from collections.abc import Callable

import numpy as np
from vllm.v1.worker import mamba_utils

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner, ScheduledStep

RELIES_ON = (
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._update_states",
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._prepare_inputs",
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._update_states_after_model_execute",
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._sync_num_accepted_tokens",
    "vllm.v1.worker.mamba_utils:collect_mamba_copy_meta",
)

is_needed = traits.rolls_states_back


def apply_to_runner(runner: Runner) -> None:
    settler = _Settler(runner)
    around(runner, "_update_states", settler.update_batch)
    around(runner, "_prepare_inputs", settler.prepare_inputs)


class _Settler:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._has_moved = runner, False
        self._kinds = runner.get_model().get_mamba_state_copy_func()
        self._copies = mamba_utils.MambaCopyBuffers.create(
            runner.max_num_reqs, runner.kv_cache_config, self._kinds, runner._make_buffer
        )

    def update_batch(self, stock: Callable[[ScheduledStep], object], step: ScheduledStep) -> object:
        """The batch still has the last step's rows."""
        self._copies.offset = 0
        if short := self._short_of_rows(step):
            accepted = self._accepted_counts()
            for name, rows in short.items():
                row = self._runner.input_batch.req_id_to_index[name]
                if accepted[row] > rows:
                    self._plan_move(name, int(accepted[row]))
                    accepted[row] = 1
        self._has_moved = self._copies.offset > 0
        mamba_utils.do_mamba_copy_block(self._copies)
        return stock(step)

    def prepare_inputs(self, stock: Callable[..., object], *args: object) -> object:
        """Under async scheduling, the runner takes the device's counts from the sampler's again."""
        inputs = stock(*args)
        if self._has_moved:
            self._runner.num_accepted_tokens.copy_to_gpu()
        return inputs

    def _short_of_rows(self, step: ScheduledStep) -> dict[str, int]:
        """Those that keep their states and have fewer than K drafts, each with 1 + its drafts."""
        runner, drafts = self._runner, step.scheduled_spec_decode_tokens
        gone = step.finished_req_ids.union(
            step.preempted_req_ids or (), step.scheduled_cached_reqs.resumed_req_ids
        )
        return {
            name: 1 + count
            for name in runner.input_batch.req_id_to_index
            if (count := len(drafts.get(name, ()))) < runner.num_spec_tokens and name not in gone
        }

    def _accepted_counts(self) -> np.ndarray:
        """The runner is about to wait for them anyway."""
        runner = self._runner
        runner.num_accepted_tokens_event.synchronize()
        if runner.use_async_scheduling:
            return runner.num_accepted_tokens.np
        return runner.input_batch.num_accepted_tokens_cpu

    def _plan_move(self, name: str, accepted: int) -> None:
        runner = self._runner
        first_slot = runner.mamba_state_idx.get(name, 0)  # it advances only with prefix caching
        mamba_utils.collect_mamba_copy_meta(
            self._copies,
            runner.kv_cache_config,
            self._kinds,
            self._copies.mamba_group_ids,
            src_block_idx=first_slot,
            dest_block_idx=first_slot,
            accept_token_bias=accepted - 1,
            req_state=runner.requests[name],
            forward_context=runner.compilation_config.static_forward_context,
        )
