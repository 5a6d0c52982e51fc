"""Drafts from a request's own text, and the choice between them and the model's. Plain Python."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

REACH = 32768  # the latest tokens of a request that are searched
LONGEST_MATCH = 8  # a longer one counts as this long
_CERTAIN = 2**16  # a rate of 1
_MEMORY = 8  # a new token has one part in so many of a rate


def look_up(text: Sequence[int], count: int) -> tuple[int, list[int]]:
    """The length of the longest earlier match of the text's end, and `count` tokens that follow it.

    Of equally long matches, the latest wins. Too few following tokens are taken to repeat.
    """
    longest, end = 0, 0
    for place in (place for place, token in enumerate(text[:-1]) if token == text[-1]):
        length = 1
        while length < min(LONGEST_MATCH, place + 1) and text[place - length] == text[-1 - length]:
            length += 1
        if length >= longest:
            longest, end = length, place
    following = text[end + 1 : end + 1 + count]
    return longest, [following[at % len(following)] for at in range(count)] if longest else []


def shared_start(one: Sequence[int], other: Sequence[int]) -> int:
    return [*(a == b for a, b in zip(one, other, strict=False)), False].index(False)


def _first_rates() -> dict[int, int]:
    return {match: _CERTAIN * match // 10 for match in range(1, LONGEST_MATCH + 1)}


def _updated(rate: int, is_right: bool) -> int:
    return rate - rate // _MEMORY + is_right * _CERTAIN // _MEMORY


@dataclass
class Chooser:
    """One request, for as long as it gains tokens in every step."""

    reach: int = REACH
    is_blind: bool = False  # to the drafts of the model, as it must be if they are sampled
    source: str = ""  # of the latest drafts: "model" or "lookup"
    # How often a guess is right if those before it were. The lookup's goes by the match's length.
    model_rate: int = _CERTAIN * 3 // 4
    lookup_rates: dict[int, int] = field(default_factory=_first_rates)

    def __post_init__(self) -> None:
        self._known, self._match = 0, 0
        self._modelled: Sequence[int] = ()
        self.looked_up: list[int] = []

    def step(self, text: Sequence[int], modelled: Sequence[int], most: int = 0) -> list[int]:
        """The drafts that follow `text`, given the model's, among which -1 is none.

        The text holds this step's tokens. If the model has made fewer than `most`, the others are
        the lookup's, or 0 with no match. If it has made none, nothing is looked up.
        """
        self._learn(text[self._known :])
        self._known, self._modelled, most = len(text), list(modelled), most or len(modelled)
        self._match, self.looked_up = look_up(text[-self.reach :], most) if modelled else (0, [])
        self.source = "lookup" if self._prefers_lookup() else "model"
        own = self._modelled if self.source == "model" else []
        return own + (self.looked_up or [0] * most)[len(own) :]

    def _learn(self, gained: Sequence[int]) -> None:
        """Each source is judged up to its first wrong guess, whichever of them was verified."""
        for is_right in _verdicts([*takewhile(lambda guess: guess >= 0, self._modelled)], gained):
            self.model_rate = _updated(self.model_rate, is_right)
        for at, is_right in enumerate(_verdicts(self.looked_up, gained)):
            match = min(self._match + at, LONGEST_MATCH)
            self.lookup_rates[match] = _updated(self.lookup_rates[match], is_right)

    def _prefers_lookup(self) -> bool:
        """Only the first guess in which they differ counts. By then the match is longer."""
        if not self._match:
            return False
        if self.is_blind:
            return self.lookup_rates[self._match] > self.model_rate
        agreed = shared_start(self._modelled, self.looked_up)
        if agreed == len(self._modelled):
            return False
        rate = self.lookup_rates[min(self._match + agreed, LONGEST_MATCH)]
        return rate > self.model_rate or self._modelled[agreed] < 0


def _verdicts(guesses: Sequence[int], gained: Sequence[int]) -> list[bool]:
    right = shared_start(guesses, gained)
    return [True] * right + [False] * (right < min(len(guesses), len(gained)))
