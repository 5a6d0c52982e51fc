"""What the verifier remembers of a request. All of it can be rebuilt from the request itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from vllm.sampling_params import SamplingParams, SamplingType
from vllm.v1.sample.rejection_sampler import PLACEHOLDER_TOKEN_ID
from vllm.v1.worker.gpu_input_batch import CachedRequestState

from ascend_spec.hosts.v1.verifier.bad_words import BadWords
from ascend_spec.ops.sampling import Setting


class Tracked:
    """A request, for as long as it is sampled in every step and loses none of its output."""

    def __init__(
        self, params: SamplingParams, prompt: Sequence[int], vocab: int, max_drafts: int
    ) -> None:
        self.params, self.prompt, self.prompt_length = params, prompt, len(prompt)
        self.is_random = params.sampling_type != SamplingType.GREEDY
        self.setting = _setting(params, vocab) if self.is_random else Setting(top_k=vocab)
        self.biases = np.array(list((params.logit_bias or {}).items())).reshape(-1, 2).T
        self.has_penalties = bool(
            params.presence_penalty or params.frequency_penalty or params.repetition_penalty != 1
        )
        words = params.bad_words_token_ids
        self.bad_words = BadWords(words, vocab, max_drafts) if words else None
        self.reads_output = self.has_penalties or self.bad_words is not None
        is_changed = params.allowed_token_ids or params.logit_bias or self.has_penalties
        self.copies_logits = bool(is_changed) or params.num_logprobs is not None
        self.output: list[int] = []  # without this step's drafts. Kept only if `reads_output`

    def describes(self, request: CachedRequestState) -> bool:
        """A name can be used again, and a streaming session's prompt grows."""
        return (
            self.params is request.sampling_params
            and self.prompt is request.prompt_token_ids
            and self.prompt_length == request.num_prompt_tokens
        )


def _setting(params: SamplingParams, vocab: int) -> Setting:
    log_min_p = math.log(params.min_p) if params.min_p else -math.inf
    top_k = params.top_k if 0 < params.top_k < vocab else vocab
    return Setting(params.temperature, log_min_p, top_k, params.top_p)


@dataclass(frozen=True)
class _InFlight:
    requests: list[Tracked]
    tokens_cpu: Tensor  # [reqs, width]
    copied: torch.Event


class Tracker:
    def __init__(self, vocab: int, max_drafts: int, asynchronous: bool) -> None:
        self._sizes, self._asynchronous = (vocab, max_drafts), asynchronous
        self._mid_prompt = Tracked(SamplingParams(temperature=0), (), *self._sizes)
        self._by_name: dict[str, Tracked] = {}
        self._in_flight: _InFlight | None = None

    def begin_step(
        self, requests: Sequence[CachedRequestState | None], known: np.ndarray
    ) -> list[Tracked]:
        """None stands for a request whose token will be thrown away."""
        self._receive()
        self._by_name = {
            request.req_id: self._follow(request, length - request.num_prompt_tokens)
            for request, length in zip(requests, known.tolist(), strict=True)
            if request is not None
        }
        return [self._by_name[own.req_id] if own else self._mid_prompt for own in requests]

    def end_step(self, requests: list[Tracked], tokens: Tensor) -> None:
        """Under async scheduling, the runner keeps placeholders where these tokens belong."""
        if self._asynchronous and any(request.reads_output for request in requests):
            tokens_cpu = tokens.to("cpu", non_blocking=True)
            copied = torch.get_device_module(tokens.device).Event()
            copied.record()
            self._in_flight = _InFlight(requests, tokens_cpu, copied)

    def _receive(self) -> None:
        last, self._in_flight = self._in_flight, None
        if last is None:
            return
        # The runner has waited for that step's accepted counts, which were queued after our copy.
        if not last.copied.query():
            last.copied.synchronize()
        for request, tokens in zip(last.requests, last.tokens_cpu.tolist(), strict=True):
            if request.reads_output:
                request.output += [token for token in tokens if token != PLACEHOLDER_TOKEN_ID]

    def _follow(self, request: CachedRequestState, generated: int) -> Tracked:
        tracked = self._by_name.get(request.req_id)
        if tracked is None or not tracked.describes(request) or len(tracked.output) > generated:
            tracked = Tracked(request.sampling_params, request.prompt_token_ids, *self._sizes)  # type: ignore[arg-type]
        if tracked.reads_output:  # a request that joins has all its tokens, even under async
            unseen = request.output_token_ids[len(tracked.output) : generated]
            tracked.output += [max(token, 0) for token in unseen]
        return tracked
