"""The host's sampler is never told of `rejection_sample_method="synthetic"`.

This steers it from above, so that its Triton and torch branches agree: a draft to accept is given
a logit that nothing can beat, and the first draft to reject is taken away.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from vllm.logger import logger
from vllm.v1.sample.rejection_sampler import PLACEHOLDER_TOKEN_ID
from vllm.v1.spec_decode.metadata import SpecDecodeMetadata

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.fixes.seams import draft_offsets
from ascend_spec.hosts.v1.host_types import Runner
from ascend_spec.hosts.v1.upload import upload

WRITTEN_FOR = {
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._sample": "25e3f6bd",
}

_CERTAIN = 1e4  # far above any real logit, and finite in float16


def is_needed(runner: Runner) -> bool:
    return runner.speculative_config.rejection_sample_method == "synthetic"


def apply_to_runner(runner: Runner) -> None:
    rates = np.array(runner.speculative_config.synthetic_acceptance_rates)  # of reaching each
    draws = np.random.default_rng(runner.model_config.seed)  # the same on every rank
    logger.warning(
        "Synthetic acceptance, at length %.2f: the output is NOT the model's. For benchmarks only.",
        1 + rates.sum(),
    )

    def force(stock: Callable[..., object], logits: Tensor, verified: SpecDecodeMetadata) -> object:
        if verified is not None:
            requests = [runner.requests[name] for name in runner.input_batch.req_ids]
            forced = np.array([r.sampling_params.structured_outputs is None for r in requests])
            wanted = (draws.random((len(requests), 1)) < rates).sum(axis=1)
            _steer(logits, verified, forced, wanted)
        return stock(logits, verified)

    around(runner, "_sample", force)


def _steer(
    logits: Tensor, verified: SpecDecodeMetadata, forced: np.ndarray, wanted: np.ndarray
) -> None:
    """`forced` and `wanted` have one entry a request. An absent draft stays absent."""
    counts, ids = verified.num_draft_tokens, verified.draft_token_ids
    within = draft_offsets(counts) < np.repeat(wanted, counts)
    accept, reject = upload(np.repeat(forced, counts) & np.stack([within, ~within]), ids.device)
    entries = (verified.target_logits_indices.long(), ids.clamp(min=0).long())
    logits[entries] = torch.where(accept & (ids >= 0), _CERTAIN, logits[entries])
    verified.draft_token_ids = ids.masked_fill(reject, PLACEHOLDER_TOKEN_ID)
