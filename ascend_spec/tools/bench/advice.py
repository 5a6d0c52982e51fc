"""Which K and PCP the timings of our drafter support, if any."""

import shlex
from dataclasses import dataclass, field
from statistics import geometric_mean
from typing import NamedTuple

from ascend_spec.observe.runs import Drafter
from ascend_spec.tools.bench import evidence
from ascend_spec.tools.bench.evidence import Gain
from ascend_spec.tools.bench.serving import Serving

Size = tuple[int, int]  # batch, context


class Setting(NamedTuple):
    pcp: int
    k: int
    adaptive: bool = False  # then `k` is the most
    no_wait: bool = False  # of a block draft

    @property
    def drafters(self) -> list[Drafter]:
        return ["plain", "ours"] if self.adaptive or self.no_wait else ["plain", "stock", "ours"]

    @property
    def depth(self) -> str:
        depth = f"adaptive K<={self.k}" if self.adaptive else f"K={self.k}"
        return depth + " with no wait" * self.no_wait

    def __str__(self) -> str:
        return self.depth + f" PCP={self.pcp}" * (self.pcp > 1)


@dataclass(frozen=True)
class Advice:
    """From the speed in each repeat. Plain decoding has no entry where it failed."""

    ours: dict[tuple[Setting, Size], list[float]]
    plain: dict[tuple[Setting, Size], list[float]]
    serving: Serving = field(default_factory=Serving)

    @property
    def _sizes(self) -> list[Size]:
        return sorted({size for _, size in self.ours})

    def _steadied(self, setting: Setting, size: Size) -> list[float]:
        """Each K is timed at another time, and plain decoding shows how fast the machine was."""
        rivals = [key for key in self.ours if (key[0].pcp, key[1]) == (setting.pcp, size)]
        if not all(key in self.plain for key in rivals):
            return self.ours[setting, size]
        usual = map(geometric_mean, zip(*(self.plain[key] for key in rivals), strict=True))
        then = zip(self.ours[setting, size], self.plain[setting, size], usual, strict=True)
        return [speed * typical / plain for speed, plain, typical in then]

    def candidates(self, sizes: list[Size] | None = None) -> list[Setting]:
        """Those that may be the fastest. Fewer cards first, then adapting, then fewer drafts."""
        settings = {setting for setting, _ in self.ours}
        speeds = {
            setting: evidence.over_sizes(self._steadied(setting, s) for s in sizes or self._sizes)
            for setting in sorted(settings, key=lambda own: (own.pcp, not own.adaptive, own))
        }
        return evidence.may_be_fastest(speeds)

    def _over_plain(self, setting: Setting) -> Gain | None:
        keys = [(setting, size) for size in self._sizes if (setting, size) in self.plain]
        if not keys:
            return None
        ours, plain = (evidence.over_sizes(own[k] for k in keys) for own in (self.ours, self.plain))
        return Gain.of(ours, plain)

    def _flags(self, setting: Setting) -> str:
        batches = {batch for batch, _ in self._sizes}
        could_adapt = any(other.adaptive for other, _ in self.ours)
        adaptive = setting.adaptive if could_adapt else None
        flags = self.serving.flags_for(setting.k, setting.pcp, batches, adaptive, setting.no_wait)
        return shlex.join(flags)

    def data(self) -> dict[str, object]:
        candidates = self.candidates()
        gain = self._over_plain(candidates[0])
        return {
            "can_tell": len(candidates) == 1,
            "candidates": [setting._asdict() for setting in candidates],
            "against_plain": gain and gain.verdict,
            "recommended_flags": self._flags(candidates[0]),
            "recommended_speed_over_plain": gain and gain.ratio,
        }

    def lines(self) -> list[str]:
        candidates, lines = self.candidates(), []
        if len({setting for setting, _ in self.ours}) > 1:
            for size in self._sizes if len(self._sizes) > 1 else ():
                found = evidence.choice(self.candidates([size]))
                lines.append(f"At {evidence.size_name(*size)}, {found}.")
            lines.append(f"Overall, {evidence.choice(candidates)}.")
        gains = {setting: self._over_plain(setting) for setting in candidates}
        for setting, gain in gains.items():
            found = f"{gain}: {gain.verdict}" if gain else "not known, as that failed"
            lines.append(f"The speed of {setting} over plain decoding is {found}.")
        verdicts = {gain.verdict for gain in gains.values() if gain}
        if verdicts == {"slower"}:
            return [*lines, "Recommended: leave speculation off."]
        first = gains[candidates[0]]
        needs_no_choice = candidates[0].adaptive and first and first.verdict != "slower"
        if not needs_no_choice and (len(candidates) > 1 or verdicts == {"cannot tell"}):
            return [*lines, "No recommendation. More --repeats or --tokens may settle it."]
        line = f"vllm serve {shlex.quote(self.serving.model)} {self._flags(candidates[0])}"
        return [*lines, "Recommended:", f"  {line}"]
