"""A bad word's last token is ruled out where the tokens before it end in the rest of the word.

The CPU knows a request's output, and only the device knows its drafts. So each word is cut in
every way into a head that the output must end in, and a tail that the drafts must match.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

ANY_DRAFT = -2  # -1 is an absent one


class BadWords:
    def __init__(self, words: Sequence[Sequence[int]], vocab: int, max_drafts: int) -> None:
        rules = defaultdict(list)
        for *start, last in (word for word in words if word and word[-1] < vocab):
            for depth in range(max_drafts + 1):
                cut = max(len(start) - depth, 0)
                head, tail = start[:cut], start[cut:]
                before, after = (
                    [ANY_DRAFT] * (depth - len(tail)),
                    [ANY_DRAFT] * (max_drafts - depth),
                )
                rules[tuple(head)].append([depth, last, *before, *tail, *after])
        self._rules = {head: np.array(own) for head, own in rules.items()}
        self._head_lengths = sorted({len(head) for head in rules})

    def rules_after(self, output: list[int]) -> Iterator[np.ndarray]:
        """Arrays of [depth, token to rule out, what each draft must be]."""
        for length in self._head_lengths:
            if length <= len(output):
                rules = self._rules.get(tuple(output[len(output) - length :]))
                if rules is not None:
                    yield rules
