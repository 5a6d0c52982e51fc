"""A short cut for the commonest decode step: every request is greedy, and has all its drafts.

The host's rejection sampler gathers, widens and copies the logits before it takes their argmax.
Where nothing would change them on the way, the argmax alone gives the same tokens.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from vllm.v1.outputs import SamplerOutput
from vllm.v1.sample.logits_processor import MinTokensLogitsProcessor
from vllm.v1.sample.rejection_sampler import PLACEHOLDER_TOKEN_ID

from ascend_spec.hosts.common.wrapping import around


def apply_to_runner(runner: Any) -> None:
    around(runner.rejection_sampler, "forward", _verify)


def _verify(
    stock: Callable[..., Any], verified: Any, draft_probs: None, logits: Tensor, sampling: Any
) -> Any:
    counts = verified.num_draft_tokens
    if min(counts) != verified.max_spec_len or not _wants_argmax_alone(sampling):
        return stock(verified, draft_probs, logits, sampling)
    tokens = logits.argmax(dim=-1).int().view(len(counts), -1)  # [reqs, drafts + 1]
    wrong = tokens[:, :-1] != verified.draft_token_ids.view(len(counts), -1)
    tokens[:, 1:].masked_fill_(wrong.cumsum(1, dtype=torch.int32) > 0, PLACEHOLDER_TOKEN_ID)
    return SamplerOutput(sampled_token_ids=tokens, logprobs_tensors=None)


def _wants_argmax_alone(sampling: Any) -> bool:
    return (
        sampling.all_greedy
        and sampling.no_penalties
        and sampling.max_num_logprobs is None
        and sampling.allowed_token_ids_mask is None
        and not sampling.logprob_token_ids
        and not sampling.bad_words_token_ids
        and all(map(_is_idle, sampling.logitsprocs.non_argmax_invariant))
    )


def _is_idle(processor: Any) -> bool:
    return isinstance(processor, MinTokensLogitsProcessor) and not processor.min_toks
