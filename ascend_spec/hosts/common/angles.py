"""The rotary angles of a draft position, for layers that take them from their metadata."""

from torch import Tensor


class Angles:
    """Each position gathers its own just before it runs, so that one buffer serves them all."""

    def __init__(self, table: Tensor, most_rows: int) -> None:
        """`table` is the draft's own, [positions, size]: each row's cosines, then its sines."""
        self._table = table.unflatten(1, (2, 1, -1))
        self._cos_sin = table.new_zeros(2, most_rows, 1, 1, table.shape[1])
        self._views: dict[int, tuple[Tensor, ...]] = {}

    def gather(self, positions: Tensor) -> None:
        rows = self._table.index_select(0, positions).transpose(0, 1)
        self._cos_sin[:, : rows.shape[1]].view(2, -1, 2, rows.shape[-1]).copy_(rows)  # each twice

    def of_rows(self, start: int, end: int) -> tuple[Tensor, ...]:
        """cos and sin, each [rows, 1, 1, size]."""
        if start:
            return self._cos_sin[:, start:end].unbind()
        if end not in self._views:  # making a view costs the CPU about as much as a launch
            self._views[end] = self._cos_sin[:, :end].unbind()
        return self._views[end]
