"""The figures of `bench --by-category`: acceptance lengths, and speeds over the stock drafter's."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypedDict

import numpy as np
from scipy import stats

from ascend_spec.tools.output import table
from ascend_spec.tools.output.plots import bar_chart

_ALL, _UNNAMED = "(all)", "(none)"


@dataclass(frozen=True)
class Answer:
    """From its first token on, which the prompt's step gives."""

    tokens: int
    steps: int
    seconds: float


Answers = dict[str, Answer]  # to one prompt, by contender


class Speed(TypedDict):
    tokens_per_second: float
    over_stock: float
    per_prompt: float  # the geometric mean of each prompt's ratio to the stock drafter
    interval: list[float] | None  # of that mean, at 95%


def _lengths(prompts: list[Answers]) -> dict[str, float]:
    return {
        name: sum(p[name].tokens for p in prompts) / sum(p[name].steps for p in prompts)
        for name in prompts[0]
    }


def _speed(prompts: list[Answers], name: str) -> Speed:
    own, stock = (
        np.array([(p[each].tokens, p[each].seconds) for p in prompts]) for each in (name, "stock")
    )
    logs = np.log(np.divide(*own.T) / np.divide(*stock.T))
    interval = None
    if len(logs) > 1:
        reach = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
        interval = np.exp([logs.mean() - reach, logs.mean() + reach]).tolist()
    overall, stocks = (float(np.divide(*each.sum(axis=0))) for each in (own, stock))
    return Speed(
        tokens_per_second=overall,
        over_stock=overall / stocks,
        per_prompt=float(np.exp(logs.mean())),
        interval=interval,
    )


@dataclass
class CategoryResults:
    device: str
    is_whole: bool = False
    too_short: int = 0  # prompts left out, because an answer ended with its first token
    _by_k: dict[int, list[tuple[str, Answers]]] = field(default_factory=dict)

    def add(self, k: int, category: str, answers: Answers) -> None:
        if all(answer.steps for answer in answers.values()):
            self._by_k.setdefault(k, []).append((category or _UNNAMED, answers))
        else:
            self.too_short += 1

    def _categories(self, k: int) -> list[tuple[str, list[Answers]]]:
        """The last one is all prompts together."""
        rows = self._by_k[k]
        names = dict.fromkeys(category for category, _ in rows)
        each = [(name, [own for category, own in rows if category == name]) for name in names]
        return [*each, (_ALL, [own for _, own in rows])]

    def _speeds(self, k: int) -> dict[str, Speed]:
        prompts = [own for _, own in self._by_k[k]]
        return {name: _speed(prompts, name) for name in prompts[0]}

    def data(self) -> dict[str, object]:
        cases = [
            {
                "k": k,
                "acceptance_length": _lengths([own for _, own in rows]),
                "speed": self._speeds(k),
                "categories": {
                    name: {"prompts": len(prompts), "acceptance_length": _lengths(prompts)}
                    for name, prompts in self._categories(k)[:-1]
                },
                "answers": [
                    {"category": category} | {name: asdict(each) for name, each in own.items()}
                    for category, own in rows
                ],
            }
            for k, rows in self._by_k.items()
        ]
        return {"by_category": cases, "too_short": self.too_short, "complete": self.is_whole}

    def plot(self) -> str:
        rows = [(k, *each) for k in self._by_k for each in self._categories(k)]
        series: dict[str, list[float | None]] = {}
        for _, _, prompts in rows:
            for name, length in _lengths(prompts).items():
                series.setdefault(name, []).append(length)
        labels = [f"K={k} {category}" for k, category, _ in rows]
        return bar_chart("Acceptance length", ("", "tokens a step"), labels, series)

    def text(self, plot: Path) -> str:
        tables = [
            each for k in self._by_k for each in (self._length_table(k), self._speed_table(k))
        ]
        notes = [f"The plot is {plot}"]
        if self.too_short:
            notes.append(f"Prompts left out, since an answer had only one token: {self.too_short}")
        if self.device == "emulated":
            notes.append("The seconds are a worker's CPU time, and say nothing of an NPU.")
        return "\n\n".join([*tables, "\n".join(notes)])

    def _length_table(self, k: int) -> str:
        rows = [
            [category, len(prompts), *(f"{length:.3f}" for length in _lengths(prompts).values())]
            for category, prompts in self._categories(k)
        ]
        return table([f"K={k}, tokens a step", "prompts", *self._by_k[k][0][1]], rows)

    def _speed_table(self, k: int) -> str:
        rows = [
            [
                name,
                f"{own['tokens_per_second']:.1f}",
                *(f"{ratio:.2f}" for ratio in (own["over_stock"], own["per_prompt"])),
                "-".join(f"{end:.2f}" for end in own["interval"] or ()),
            ]
            for name, own in self._speeds(k).items()
        ]
        return table([f"K={k}", "tokens/s", "over stock", "per prompt", "95% interval"], rows)
