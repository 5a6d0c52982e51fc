"""The core's lookup on this runner. A request's row of the history is its slot in the runner."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ascend_spec import ops
from ascend_spec.core.lookup import NO_ROW, Lookup
from ascend_spec.core.step import Sizes
from ascend_spec.hosts.v2.step_table import Parts

if TYPE_CHECKING:
    from ascend_spec.hosts.v2.speculator import Speculator

_SOURCE = 2  # of a row's latest drafts. With none, the kernel starts the row's rates afresh


class SlotLookup(Lookup):
    def __init__(self, sizes: Sizes, max_reqs: int, device: torch.device) -> None:
        ops.load()
        super().__init__(sizes, max_reqs, device)
        zeros = torch.zeros(2 + sizes.num_positions, max_reqs, dtype=torch.int32, device=device)
        self._next_ids, self._rejected = zeros[0].clone(), zeros[1].clone()
        self.modelled = zeros[2:].clone()  # [K, reqs]: the model's drafts
        self._fresh: set[int] = set()  # rows that have had no step since they were written

    def start(self, slot: int, tokens: Sequence[int]) -> None:
        """A request has arrived, or has come back from a preemption, with these tokens."""
        self._upload(slot, tokens[-self._reach :])
        self._fresh.add(slot)

    def place_slots(self, slots: np.ndarray, mid_prompt: np.ndarray) -> np.ndarray:
        """As on the other host, a request that has missed a step has its rates start again."""
        rows = np.where(mid_prompt, NO_ROW, slots)
        if not np.array_equal(rows, self._rows):
            for row in set(rows.tolist()).difference(self._rows.tolist(), self._fresh, [NO_ROW]):
                self.history[row, _SOURCE].zero_()
        self._fresh.difference_update(rows.tolist() if self._fresh else ())
        self._rows = rows
        return rows

    def choose(self, own: "Speculator", table: Parts[Tensor], reqs: int) -> None:
        """After the last position, it overwrites the speculator's drafts. A graph captures it."""
        sampled = own.runner.req_states.last_sampled_tokens
        self._next_ids[:reqs].copy_(sampled[own.idx_mapping[:reqs].clamp_min(0), 0])
        self._rejected[:reqs].copy_(table.last_rows[:reqs] - own.last_token_indices[:reqs])
        self.modelled[:, :reqs].copy_(own.draft_tokens[:reqs].T)
        torch.ops.ascend_spec.lookup_drafts(
            *(table.plan, self._next_ids, self._rejected, own.runner.input_buffers.input_ids),
            *(self.modelled, self.history, self.tallies, own.draft_tokens),
            num_reqs=reqs,
            cores=ops.vector_cores(),
        )
