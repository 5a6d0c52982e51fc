"""Which rank stores a token's KV, and which computes a prompt's rows."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class KVLayout:
    """Runs of `interleave` tokens go to the `world` ranks in turn. One rank is the plain case."""

    block_size: int
    world: int = 1
    rank: int = 0
    interleave: int = 1
    pcp_size: int = 1  # ranks that share a prompt's rows
    pcp_rank: int = 0

    @property
    def span(self) -> int:
        """Tokens in one block on every rank."""
        return self.block_size * self.world

    def local_lengths(self, lengths: np.ndarray) -> np.ndarray:
        """How many of the first `lengths` tokens of a request this rank stores."""
        rounds, rest = np.divmod(lengths, self.interleave * self.world)
        in_last_round = np.clip(rest - self.rank * self.interleave, 0, self.interleave)
        return rounds * self.interleave + in_last_round
