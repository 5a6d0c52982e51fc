"""`min_tokens` is counted as if no draft of this step were accepted, and all of the last step's.

So a stop token is ruled out after the minimum, or let through before it. The host's processor
still does the masking; this tells it each row's true length before every sampling.
"""

from collections.abc import Callable

import numpy as np
from torch import Tensor
from vllm.v1.sample.logits_processor import MinTokensLogitsProcessor
from vllm.v1.spec_decode.metadata import SpecDecodeMetadata

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.batch import step_plan
from ascend_spec.hosts.v1.host_types import Runner
from ascend_spec.hosts.v1.upload import upload

WRITTEN_FOR = {
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._sample": "25e3f6bd",
    "vllm.v1.sample.logits_processor.builtin:MinTokensLogitsProcessor.update_state": "29a46f67",
}


def apply_to_runner(runner: Runner) -> None:
    (processor,) = runner.input_batch.logitsprocs.non_argmax_invariant  # speculation allows one
    processor.update_state = lambda batch_update: None

    def with_true_lengths(
        stock: Callable[..., object], logits: Tensor, verified: SpecDecodeMetadata
    ) -> object:
        _restate(processor, runner)
        return stock(logits, verified)

    around(runner, "_sample", with_true_lengths)


def _restate(processor: MinTokensLogitsProcessor, runner: Runner) -> None:
    """`min_toks` serves the rows that verify drafts, and `logits_slice` each request's last row."""
    processor.min_toks = {}
    requests = [runner.requests[name] for name in runner.input_batch.req_ids]
    minimum = np.array([request.sampling_params.min_tokens for request in requests])
    if not minimum.any():
        return
    plan = step_plan(runner)
    before_last_row = plan.lengths - [request.num_prompt_tokens for request in requests]
    so_far = np.maximum(before_last_row - plan.drafts, 0)
    banned = []
    for row in np.flatnonzero(so_far < minimum):
        stops = requests[row].sampling_params.all_stop_token_ids
        processor.min_toks[row] = (minimum[row], range(so_far[row]), stops)
        if before_last_row[row] < minimum[row]:
            banned += [(row, token) for token in stops]
    if processor.min_toks:
        rows_and_tokens = np.array(banned, dtype=np.int32).reshape(-1, 2).T.copy()
        processor.logits_slice = upload(rows_and_tokens, runner.device).unbind()
