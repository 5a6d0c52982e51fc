"""Logprobs of a step's tokens, computed for the requests that ask and for no others."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from vllm.sampling_params import SamplingParams
from vllm.v1.outputs import LogprobsTensors

from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.v1.verifier.requests import Tracked
from ascend_spec.hosts.v1.verifier.rows import Rows, take


class Logprobs:
    """For one step. It must `see` the logits that `reads_raw` or `reads_processed` names."""

    def __init__(self, mode: str, requests: Sequence[Tracked], rows: Rows) -> None:
        stage, self._unit = mode.split("_")
        self._asking = [i for i, own in enumerate(requests) if own.params.num_logprobs is not None]
        self._params = [requests[index].params for index in self._asking]
        self._rows = rows
        self.reads_raw = bool(self._asking) and stage == "raw"
        self.reads_processed = bool(self._asking) and stage == "processed"

    def see(self, logits: Tensor) -> None:
        own = take(logits, self._rows.cells[self._asking].ravel())
        if self._unit == "logprobs":
            self._scores = own.log_softmax(dim=-1, dtype=torch.float32)
        else:
            self._scores = own.to(torch.float32, copy=own is logits)

    def of(self, tokens: Tensor) -> LogprobsTensors | None:
        """One entry for each cell of the grid `tokens`. Only those asked for are read."""
        if not self._asking:
            return None
        scores, width = self._scores, self._rows.width
        chosen = take(tokens, np.array(self._asking)).view(-1, 1).long()
        ids = torch.cat([chosen, self._alternatives()], dim=1)
        values = scores.gather(1, ids)
        ranks = (scores >= values[:, :1]).sum(dim=-1)
        entries = [ids.int(), values, ranks]
        if len(self._asking) < len(tokens):
            places = np.zeros(tokens.shape, dtype=np.int64)
            places[self._asking] = np.arange(len(scores)).reshape(-1, width)
            cells = upload(places.ravel(), tokens.device)
            entries = [entry.index_select(0, cells) for entry in entries]
        return LogprobsTensors(*entries)  # type: ignore[arg-type]

    def _alternatives(self) -> Tensor:
        """The tokens that a request names, or else its likeliest. It reads only its own count."""
        vocab = self._scores.shape[1]
        most = max(_top_count(params, vocab) for params in self._params)
        likeliest = self._scores.topk(most, dim=-1).indices
        lists = [params.logprob_token_ids or () for params in self._params]
        if not any(lists):
            return likeliest
        named = np.zeros((len(lists), max(most, *map(len, lists))), dtype=np.int64)
        for row, own in zip(named, lists, strict=True):
            row[: len(own) or most] = own or -1
        ids = upload(named.repeat(self._rows.width, axis=0), likeliest.device)
        if most:
            ids[:, :most] = torch.where(ids[:, :most] < 0, likeliest, ids[:, :most])
        return ids


def _top_count(params: SamplingParams, vocab: int) -> int:
    if params.logprob_token_ids:
        return 0
    return vocab if params.logprobs == -1 else min(params.logprobs, vocab)  # type: ignore[return-value, type-var]


def joined(parts: Sequence[tuple[Tensor, LogprobsTensors | None]]) -> LogprobsTensors | None:
    """Of a batch that was verified in parts, each with its grid of tokens."""
    if not (scored := [entries for _, entries in parts if entries]):
        return None
    most = max(entries.logprobs.shape[1] for entries in scored)

    def column(index: int, tokens: Tensor, entries: LogprobsTensors | None) -> Tensor:
        like = scored[0][index]
        own = entries[index] if entries else like.new_zeros(tokens.numel(), *like.shape[1:])
        return torch.nn.functional.pad(own, (0, most - own.shape[1])) if own.ndim > 1 else own  # type: ignore[arg-type, return-value]

    return LogprobsTensors(*(torch.cat([column(i, *part) for part in parts]) for i in range(3)))  # type: ignore[arg-type]
