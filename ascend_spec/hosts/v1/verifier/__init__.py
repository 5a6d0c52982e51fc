"""Takes the place of both of the host's samplers: every row is sampled, and equal drafts are kept.

This file alone knows the runner. The rest reads each request's own parameters, and nothing that
the host keeps by row.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor
from vllm.logger import logger
from vllm.v1.core.sched.output import GrammarOutput
from vllm.v1.outputs import SamplerOutput
from vllm.v1.sample.logits_processor import LogitsProcessors
from vllm.v1.spec_decode.metadata import SpecDecodeMetadata

from ascend_spec.config import Options
from ascend_spec.hosts.common import kernels
from ascend_spec.hosts.common.sampling_memory import rows_at_once
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.batch import known_and_drafts
from ascend_spec.hosts.v1.host_types import Runner, ScheduledStep
from ascend_spec.hosts.v1.verifier.draw import Draw
from ascend_spec.hosts.v1.verifier.forced import ForcedAcceptance
from ascend_spec.hosts.v1.verifier.grammar import Bitmasks
from ascend_spec.hosts.v1.verifier.requests import Tracker
from ascend_spec.hosts.v1.verifier.verify import Verifier

RELIES_ON = (
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._sample",
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner.sample_tokens",
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._bookkeeping_sync",
    "vllm.v1.worker.gpu_input_batch:InputBatch.refresh_metadata",
)


def has_kernel(runner: Runner) -> bool:
    """It is tested once, on the first call. A launch that has asked for it stops if it fails."""
    if not hasattr(runner, "has_sampling_kernel"):
        config = runner.vllm_config
        given, test = (
            Options.parse(config.additional_config).sampling_kernel,
            partial(kernels.test_sampling, config),
        )
        if given:
            test()
        elif given is None:
            given = kernels.work_on_all_ranks("Tokens are drawn in torch, not by our kernel", test)
        runner.has_sampling_kernel = given
    return runner.has_sampling_kernel


def apply_to_runner(runner: Runner) -> None:
    grammars: list[tuple[GrammarOutput, ScheduledStep]] = []

    def keep_grammars(stock: Callable[[None], object], given: GrammarOutput | None) -> object:
        state = runner.execute_model_state
        grammars[:] = [(given, state.scheduler_output)] if given and state else []
        return stock(None)

    runner._sample = partial(_sample, runner, build(runner), grammars)
    if has_kernel(runner):
        around(runner, "sample_tokens", keep_grammars)
    _retire_host_state(runner)
    how = "our kernel" if has_kernel(runner) else "torch"
    logger.info(
        "Verifying with ascend-spec, under which min_p and logit_bias do work. It draws by %s.", how
    )


def build(runner: Runner) -> Verifier:
    hosts_op = runner.sampler.topk_topp_sampler.apply_top_k_top_p
    model, speculation = runner.model_config, runner.speculative_config
    # The ranks of one engine draw alike, and data-parallel engines do not.
    random = np.random.default_rng([model.seed % 2**64, runner.parallel_config.data_parallel_index])
    is_forced = speculation.rejection_sample_method == "synthetic"
    return Verifier(
        Tracker(runner.input_batch.vocab_size, runner.num_spec_tokens, runner.use_async_scheduling),
        Draw(random, None if has_kernel(runner) else hosts_op),
        model.logprobs_mode,
        ForcedAcceptance(speculation.synthetic_acceptance_rates, random) if is_forced else None,
        rows_at_once(runner.vllm_config, runner.device),
    )


def _retire_host_state(runner: Runner) -> None:
    """Or the host would go on uploading masks, prompts and noise that nothing reads."""
    batch = runner.input_batch
    of_no_request = batch.sampling_metadata
    batch._make_sampling_metadata = lambda: of_no_request
    batch.logitsprocs = LogitsProcessors()
    if runner.ascend_config.enable_async_exponential:
        logger.warning("enable_async_exponential has no effect: ascend-spec draws no such noise.")
        runner.sampler.do_async_exponential = lambda **unused: None


def _sample(
    runner: Runner,
    verifier: Verifier,
    grammars: list[tuple[GrammarOutput, ScheduledStep]],
    logits: Tensor,
    verified: SpecDecodeMetadata | None,
) -> SamplerOutput:
    batch = runner.input_batch
    batch.generators.clear()  # after a prompt chunk, the runner would rewind a draw never made
    discarded = runner.discard_request_mask.np[: batch.num_reqs].tolist()
    requests = [
        None if mid_prompt else runner.requests[name]
        for name, mid_prompt in zip(batch.req_ids, discarded, strict=True)
    ]
    if len(logits) > (rows := len(verified.logits_indices) if verified else batch.num_reqs):
        logits = logits[:rows]  # lm-head TP pads them
    draft_ids = verified.draft_token_ids if verified else None
    masks = None
    for given, step in grammars:
        masks = Bitmasks.of(given, batch.req_ids, step.scheduled_spec_decode_tokens, logits)
    return verifier(logits, requests, *known_and_drafts(runner), draft_ids, masks)
