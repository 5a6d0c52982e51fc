"""`rejection_sample_method="synthetic"`: drafts are accepted at given rates, whatever they are."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from vllm.logger import logger
from vllm.v1.sample.rejection_sampler import PLACEHOLDER_TOKEN_ID

from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.v1.verifier.requests import Tracked


class ForcedAcceptance:
    def __init__(self, rates: Sequence[float], random: np.random.Generator) -> None:
        self._rates = np.array(rates)  # of accepting at least 1, 2, ... drafts
        self._random = random
        logger.warning(
            "Synthetic acceptance, at length %.2f: the output is NOT the model's. "
            "For benchmarks only.",
            1 + self._rates.sum(),
        )

    def __call__(self, tokens: Tensor, drafts: Tensor, requests: Sequence[Tracked]) -> Tensor:
        """Writes the drafts to accept into `tokens`, and returns the drafts without the others.

        An absent draft stays absent. A request with a grammar is left alone, or it would fail.
        """
        forced = np.array([[own.params.structured_outputs is None] for own in requests])
        within = self._random.random((len(requests), 1)) < self._rates[: drafts.shape[1]]
        accept, reject = upload(forced & np.stack([within, ~within]), drafts.device)
        tokens[:, :-1] = torch.where(accept & (drafts >= 0), drafts, tokens[:, :-1])
        return drafts.masked_fill(reject, PLACEHOLDER_TOKEN_ID)
