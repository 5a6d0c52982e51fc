"""The depths that a step may choose among, and the graphs of each. Plain integers."""

from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

_NARROWER = (0, 2, 1, 3, 5, 7, 10)  # drafts. If graphs are short, the later ones are left out
_PASSES_BESIDE_THE_LOOKUP = 3
_SMALL_BATCHES = (1, 4, 16)  # only these gain from rows that just the lookup can fill
_FIXED_ROWS = 4  # a step costs at least as much as so many rows


class Depth(NamedTuple):
    """What a step leaves for the next one to verify."""

    drafts: int  # for each request
    passes: int  # of the draft model. The lookup may fill the other drafts

    @classmethod
    def of(cls, drafts: int) -> "Depth":
        return cls(drafts, drafts)

    @property
    def width(self) -> int:
        return self.drafts + 1


def plan_graphs(most: int, batches: Collection[int], lookup_fills: bool) -> dict[Depth, list[int]]:
    """The batch sizes at which each depth has a graph.

    `batches` are those of a fixed K of `most`, which stay. The other depths share as many again.
    With none, no step has a graph, and every depth is open.
    """
    graphs, spare = {Depth.of(most): sorted(batches)}, len(batches)
    full = max(batches, default=0)
    least_each = min(spare, max(full.bit_length() - 1, 2))  # about one for each doubling
    small = [size for size in _SMALL_BATCHES if size <= full]
    if lookup_fills and most > _PASSES_BESIDE_THE_LOOKUP and spare >= 3 * least_each + len(small):
        graphs[Depth(most, _PASSES_BESIDE_THE_LOOKUP)] = small
        spare -= len(small)
    narrower = [Depth.of(drafts) for drafts in _NARROWER if drafts < most]
    narrower = narrower[: spare // least_each] if batches else narrower
    for depth in narrower:
        graphs[depth] = _spread(spare // len(narrower), full, depth.width)
    return dict(sorted(graphs.items()))


def _spread(count: int, full: int, width: int) -> list[int]:
    """Each further size halves the gap in which padding wastes most."""

    def waste(gap: tuple[int, int]) -> float:
        return (_FIXED_ROWS + gap[1] * width) / (_FIXED_ROWS + (gap[0] + 1) * width)

    sizes = sorted({1, full})[-count:] if count else []
    while len(sizes) < min(count, full):
        below, above = max(pairwise(sizes), key=waste)
        roundest = max(range(below + 1, above), key=lambda size: size & -size)
        sizes = sorted([*sizes, roundest])
    return sizes
