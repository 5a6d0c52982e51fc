"""What who_drafts.py has decided. Plain data, which crosses processes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Decision:
    positions: int  # 0 with no speculative config
    limits: tuple[str, ...]  # what keeps our drafter from this launch
    is_exact: bool  # whether the drafts are held to a dense reference
    is_tested: bool
    why_off: dict[str, tuple[str, ...]]  # of `lookup` and `adaptive`. Empty for one that is on

    @property
    def options(self) -> dict[str, bool]:
        return {name: not causes for name, causes in self.why_off.items()}

    @property
    def drafter(self) -> str:
        return "none" if not self.positions else "host" if self.limits else "ours"

    def __str__(self) -> str:
        who = {
            "ours": f"Drafting with ascend-spec, {self.positions} positions.",
            "host": "Drafting with the host's own loop, and ascend-spec's fixes around it, because "
            f"ascend-spec's drafter does not take {'; '.join(self.limits)}.",
            "none": "Nothing drafts, as there is no speculative config. ascend-spec's fixes apply.",
        }
        tested = f"This combination is {'' if self.is_tested else 'un'}tested."
        return " ".join([who[self.drafter], tested, *(self._options() if self.positions else ())])

    def _options(self) -> tuple[str, str]:
        fixed, unsearched = ("; ".join(self.why_off[name]) for name in ("adaptive", "lookup"))
        return (
            f"K stays fixed, because of {fixed}."
            if fixed
            else f"K adapts to the load, from 0 to {self.positions}.",
            f"The lookup is off, because of {unsearched}." if unsearched else "The lookup is on.",
        )
