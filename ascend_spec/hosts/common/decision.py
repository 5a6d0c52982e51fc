"""What who_drafts.py has decided. Plain data, which crosses processes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Decision:
    positions: int  # 0 with no speculative config
    limits: tuple[str, ...]  # what keeps our drafter from this launch
    is_tested: bool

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
        return f"{who[self.drafter]} This combination is {'' if self.is_tested else 'un'}tested."
