"""The benchmark's figures: medians, spreads and ratios, a plot, and a recommendation."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from itertools import chain, product, repeat, zip_longest
from operator import mul, truediv
from pathlib import Path
from statistics import median
from typing import Any

from ascend_spec.observe.runs import Completion, Drafter, accepted_by_position
from ascend_spec.tools import provenance
from ascend_spec.tools.bench.advice import Advice, Setting, Size
from ascend_spec.tools.bench.evidence import (
    lengths_by_k,
    lengths_table,
    ratio_spread,
    shown,
    size_name,
    spread,
)
from ascend_spec.tools.bench.serving import Serving
from ascend_spec.tools.output import table
from ascend_spec.tools.output.plots import bar, bar_chart

DRAFTERS: list[Drafter] = ["plain", "stock", "ours"]
_COUNTS = {
    "eager_ops": "ops",
    "allocations": "allocs",
    "uploads": "uploads",
    "waits": "waits",
    "attention_updates": "updates",
    "draft_rows": "rows",
    "collectives": "collectives",
}
_KERNEL_COUNTS = {
    "cores": "cores",
    "bytes": "bytes",
    "scalar_accesses": "scalar",
    "transfers": "copies",
    "vector_instructions": "vector",
}


@dataclass(frozen=True, order=True)
class Case:
    pcp: int
    k: int
    batch: int
    context: int
    adaptive: bool = False
    no_wait: bool = False

    @classmethod
    def of(cls, setting: Setting, size: Size) -> "Case":
        return cls(setting.pcp, setting.k, *size, setting.adaptive, setting.no_wait)

    @property
    def setting(self) -> Setting:
        return Setting(self.pcp, self.k, self.adaptive, self.no_wait)

    @property
    def load(self) -> str:
        return size_name(self.batch, self.context) + f" PCP={self.pcp}" * (self.pcp > 1)

    def __str__(self) -> str:
        return f"{self.setting.depth} {self.load}"


@dataclass(frozen=True)
class Sample:
    tokens_per_second: float
    completions: list[Completion]
    steps: list[dict[str, float]]
    steps_by_drafts: Counter[str] = field(default_factory=Counter)  # empty if K is fixed


@dataclass
class Series:
    """One drafter in one case."""

    samples: list[Sample] = field(default_factory=list)
    counts: list[dict[str, float]] = field(default_factory=list)  # of each counted step
    buffer_bytes: int = 0
    failure: str | None = None


def _speeds(series: Series) -> list[float]:
    return [sample.tokens_per_second for sample in series.samples]


def _host_ms(series: Series) -> list[float]:
    return [median(step["host_ms"] for step in s.steps) for s in series.samples if s.steps]


def _same_text(own: Series, plain: Series) -> float | None:
    same = [
        a.tokens[: len(b.tokens)] == b.tokens[: len(a.tokens)]
        for ours, theirs in zip(own.samples, plain.samples, strict=False)
        for a, b in zip(ours.completions, theirs.completions, strict=True)
    ]
    return sum(same) / len(same) if same else None


def _kernel_counts(steps: list[dict[str, float]]) -> dict[str, dict[str, float]]:
    """By kernel. Empty for the stock drafter, and on a device that does not count."""
    kernels = [key.removesuffix(".cores") for key in steps[0] if key.endswith(".cores")]
    return {
        kernel: {
            name: median(step[f"{kernel}.{name}"] for step in steps) for name in _KERNEL_COUNTS
        }
        for kernel in kernels
    }


@dataclass
class Results:
    device: str
    cases: dict[Case, dict[str, Series]] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    serving: Serving = field(default_factory=Serving)
    sampling: dict[str, float] = field(default_factory=dict)
    is_whole: bool = False

    def of(self, case: Case, drafter: str) -> Series:
        return self.cases.setdefault(case, {name: Series() for name in DRAFTERS})[drafter]

    def share_plain(self, measured: Case, other: Case) -> None:
        """Plain decoding has no K."""
        self.of(other, "plain")
        self.cases[other]["plain"] = self.of(measured, "plain")

    def _figures(self, case: Case, drafter: str) -> dict[str, Any]:
        own, plain, stock = (self.of(case, name) for name in (drafter, "plain", "stock"))
        if own.failure or not own.samples:
            return {"failure": own.failure or "not run"}
        figures: dict[str, Any] = {
            "tokens_per_second": spread(_speeds(own)),
            "ms_per_token": 1000 * len(own.samples[0].completions) / median(_speeds(own)),
        }
        if drafter == "plain":
            return figures
        steps, accepted = accepted_by_position(
            [c for s in own.samples for c in s.completions], case.k
        )
        if case.adaptive:
            by_drafts = sum((sample.steps_by_drafts for sample in own.samples), Counter[str]())
            figures["steps_by_drafts"] = {k: by_drafts[k] for k in sorted(by_drafts, key=int)}
        return figures | {
            "speed_over_plain": ratio_spread(_speeds(own), _speeds(plain)),
            "acceptance_length": 1 + sum(accepted) / max(steps, 1),
            "acceptance_length_by_k": lengths_by_k(steps, accepted),
            "same_text_as_plain": None
            if self.sampling.get("temperature")
            else _same_text(own, plain),
            "host_ms": spread(_host_ms(own)),
            "host_time_over_stock": ratio_spread(_host_ms(own), _host_ms(stock)),
            "step": {name: median(step[name] for step in own.counts) for name in _COUNTS},
            "kernels": _kernel_counts(own.counts),
            "buffer_mib": own.buffer_bytes / 2**20,
        }

    def _advice(self) -> Advice:
        def speeds(drafter: str) -> dict[tuple[Setting, Size], list[float]]:
            return {
                (case.setting, (case.batch, case.context)): _speeds(own[drafter])
                for case, own in self.cases.items()
                if not own[drafter].failure
            }

        return Advice(speeds("ours"), speeds("plain"), self.serving)

    def data(self) -> dict[str, Any]:
        cases: dict[str, list[object]] = {"cases": [], "adaptive_cases": [], "no_wait_cases": []}
        for case in self.cases:
            own = asdict(case) | {name: self._figures(case, name) for name in case.setting.drafters}
            del own["adaptive"], own["no_wait"]
            kind = "adaptive_" * case.adaptive + "no_wait_" * case.no_wait
            cases[f"{kind}cases"].append(own)
        advice = self._advice().data() if self.is_whole else {}
        made_with = {"flags": self.flags, "versions": self.versions, **self.sampling}
        return made_with | cases | advice

    def _usual_plain(self, load: str) -> list[float]:
        """For each repeat, the median of plain decoding's runs beside every K."""
        runs = [_speeds(own["plain"]) for case, own in self.cases.items() if case.load == load]
        return [median(filter(None, speeds)) for speeds in zip_longest(*runs)]

    def _without_drift(self, case: Case, drafter: str) -> list[float]:
        """Each K is timed at another time. Plain decoding shows how fast the machine was then."""
        beside, usual = _speeds(self.of(case, "plain")), self._usual_plain(case.load)
        factors = chain(map(truediv, usual, beside), repeat(1))
        return list(map(mul, _speeds(self.of(case, drafter)), factors))

    def plot(self) -> str:
        loads = list(dict.fromkeys(case.load for case in self.cases))
        speeds = {"plain": {load: self._usual_plain(load) for load in loads}}
        for drafter, (case, own) in product(DRAFTERS[1:], self.cases.items()):
            if drafter in case.setting.drafters and not own[drafter].failure:
                name = f"{drafter}, {case.setting.depth}"
                speeds.setdefault(name, {})[case.load] = self._without_drift(case, drafter)
        bars = {name: [bar(own.get(load, ())) for load in loads] for name, own in speeds.items()}
        title = f"Decoding speed: medians and ranges, corrected for drift. Device: {self.device}"
        return bar_chart(title, ("requests at once", "tokens/s"), loads, bars)

    def text(self, plot: Path) -> str:
        overall, per_step, per_kernel, notes, lengths = [], [], [], [], {}
        for case, drafter in ((c, name) for c in self.cases for name in c.setting.drafters):
            own = self._figures(case, drafter)
            if "failure" in own:
                notes.append(f"{case}, {drafter}: {own['failure']}")
                continue
            overall.append([case, drafter, *_overall_cells(own)])
            if "steps_by_drafts" in own:
                chosen = [f"K={k} in {count}" for k, count in own["steps_by_drafts"].items()]
                notes.append(f"At {case.load}, the adaptive steps chose {', '.join(chosen)}.")
            elif drafter == "ours":
                lengths[str(case)] = own["acceptance_length_by_k"]
            if drafter != "plain":
                per_step.append([case, drafter, *_step_cells(own)])
                for kernel, counts in own["kernels"].items():
                    per_kernel.append([case, kernel, *(f"{n:.0f}" for n in counts.values())])
        if self.device == "emulated":
            notes.append(
                "The counts hold on an NPU. The times are a CPU's, and say nothing of one."
            )
        notes += [f"The plot is {plot}", *(self._advice().lines() if self.is_whole else ())]
        overall_headers = ["tokens/s", "ms/token", "over plain", "length", "same text"]
        step_headers = [*_COUNTS.values(), "host ms", "over stock", "buffers, MiB"]
        kernel_headers = ["a launch", "kernel", *_KERNEL_COUNTS.values()]
        return "\n\n".join(
            [
                "\n".join(["Engines:", *provenance.lines(self.flags, self.versions)]),
                "Medians, with the range over repeats.",
                table(["case", "drafter", *overall_headers], overall),
                *([lengths_table(lengths)] if lengths else []),
                table(["a decode step", "drafter", *step_headers], per_step),
                *([table(kernel_headers, per_kernel)] if per_kernel else []),
                "\n".join(notes),
            ]
        )


def _overall_cells(own: dict[str, Any]) -> list[str]:
    cells = [shown(own["tokens_per_second"], 1), f"{own['ms_per_token']:.1f}"]
    if "step" in own:
        cells += [shown(own["speed_over_plain"], 2), f"{own['acceptance_length']:.2f}"]
        same = own["same_text_as_plain"]
        cells.append("" if same is None else f"{same:.0%}")
    return cells


def _step_cells(own: dict[str, Any]) -> list[str]:
    counts = [f"{count:g}" for count in own["step"].values()]
    times = [shown(own["host_ms"], 2), shown(own["host_time_over_stock"], 2)]
    return [*counts, *times, f"{own['buffer_mib']:.1f}"]
