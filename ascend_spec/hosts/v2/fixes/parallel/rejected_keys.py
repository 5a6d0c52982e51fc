"""Under DCP, the later positions of the host's loop attend to the keys of rejected drafts.

Its attention takes lengths from the CPU, and the loop gives it those from before verification. Here
it waits for the accepted counts, once position 0 has been launched.
"""

from collections.abc import Callable

import numpy as np
from vllm.config import VllmConfig

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.host_types import Batch, Runner

_LOOP = "vllm_ascend.worker.v2.spec_decode.target_dependent_ar.speculator"
RELIES_ON = (
    "vllm.v1.worker.gpu.spec_decode.autoregressive.speculator"
    ":AutoRegressiveSpeculator._run_multi_step_decode",
    f"{_LOOP}:AscendTargetDependentARSpeculator._get_seq_lens_cpu",
    f"{_LOOP}:AscendTargetDependentARSpeculator.build_fia_params",
    f"{_LOOP}:AscendTargetDependentARSpeculator.build_fia_params_dcp",
)
WITHOUT_IT = "Drafts are not exact after a rejection."


def is_needed(config: VllmConfig) -> bool:
    is_split = config.parallel_config.decode_context_parallel_size > 1
    return is_split and getattr(config.speculative_config, "method", "") in (
        "eagle",
        "eagle3",
        "mtp",
    )


def apply_to_runner(runner: Runner) -> None:
    speculator = runner.speculator
    if getattr(speculator, "attn_architecture", None) not in ("GQA", "MLA"):
        return  # the other backends read lengths on the device

    def draft(stock: Callable[..., None], batch: Batch, *args: object) -> None:
        if speculator._eplb_dummy_run or runner._can_skip_spec_cpu_length_sync():
            return stock(batch, *args)
        runner.num_computed_tokens_event.synchronize()
        verified = batch.seq_lens_np[: batch.num_reqs].copy()
        write(batch, runner.num_computed_tokens_cpu.numpy()[batch.idx_mapping_np])
        try:
            stock(batch, *args)
        finally:
            write(batch, verified)

    def write(batch: Batch, lengths: np.ndarray) -> None:
        for own in (batch.seq_lens_np, speculator.target_input_buffers.seq_lens_cpu.numpy()):
            own[: len(lengths)] = lengths

    around(speculator, "_run_multi_step_decode", draft)
