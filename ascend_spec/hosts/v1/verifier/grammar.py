"""The bitmasks of a step's grammars. The host would take all logits to the CPU to apply them."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from vllm.v1.core.sched.output import GrammarOutput

from ascend_spec.hosts.common.upload import upload
from ascend_spec.ops import sampling


@dataclass(frozen=True)
class Bitmasks:
    words: Tensor  # [masks, words], on the device
    rows: np.ndarray  # the mask of each row of logits, or NO_MASK

    @classmethod
    def of(
        cls, given: GrammarOutput, names: Sequence[str], drafts: Mapping[str, Sized], logits: Tensor
    ) -> "Bitmasks":
        """Each request with a grammar has a mask for each of its rows, in the scheduler's order."""
        owners = given.structured_output_request_ids
        counts = {name: 1 + len(drafts.get(name, ())) for name in (*owners, *names)}
        first = dict(zip(owners, np.cumsum([0, *map(counts.get, owners)]), strict=False))
        rows = [
            first[name] + depth if name in first else sampling.NO_MASK
            for name in names
            for depth in range(counts[name])
        ]
        words = given.grammar_bitmask
        if (lacking := -(-logits.shape[1] // 32) - words.shape[1]) > 0:
            words = np.pad(words, ((0, 0), (0, lacking)), constant_values=-1)
        return cls(upload(words, logits.device), np.array(rows))

    def part(self, rows: slice) -> "Bitmasks":
        return replace(self, rows=self.rows[rows])

    def applied_to(self, logits: Tensor) -> Tensor:
        """A copy. The draw needs none, as its kernel masks each row while it reads it."""
        settings = [sampling.Setting(mask_row=row) for row in self.rows.tolist()]
        return sampling.cut_off(logits, upload(settings, logits.device, torch.float32), self.words)
