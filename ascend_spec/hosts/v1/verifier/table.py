"""A value for each token of the vocabulary, kept on the device for each request that needs one."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.v1.verifier.requests import Tracked


class VocabTable:
    """A request keeps its slot however the batch is reordered. Slot 0 holds zeros, for the rest."""

    values: Tensor  # [slots, vocab], only while some request has a slot

    def __init__(self, initial: Callable[[Tracked, int], np.ndarray]) -> None:
        self._initial = initial
        self._slots: dict[Tracked, int] = {}

    def hold(self, holders: Sequence[Tracked], logits: Tensor) -> None:
        """Fills a slot for each new holder, and frees those of all who are not named."""
        if holders and not self._slots:
            self.values = logits.new_zeros(1, logits.shape[1], dtype=torch.float32)
        elif self._slots and not holders:
            del self.values
        self._slots = {holder: self._slots[holder] for holder in holders if holder in self._slots}
        if joining := [holder for holder in holders if holder not in self._slots]:
            self._admit(joining, needed=len(holders) + 1)

    def slots(self, requests: Sequence[Tracked]) -> np.ndarray:
        return np.array([self._slots.get(request, 0) for request in requests])

    def _admit(self, joining: list[Tracked], needed: int) -> None:
        (capacity, vocab), device = self.values.shape, self.values.device
        if needed > capacity:
            grown = 1 + 2 ** (needed - 2).bit_length()
            self.values = torch.nn.functional.pad(self.values, (0, 0, 0, grown - capacity))
        free = sorted(set(range(1, len(self.values))) - set(self._slots.values()))[: len(joining)]
        self._slots.update(zip(joining, free, strict=True))
        initial = np.stack([self._initial(request, vocab) for request in joining])
        self.values[upload(free, device)] = upload(initial, device)
