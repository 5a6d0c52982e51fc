"""The benchmark's figures: medians, spreads and ratios, a plot, and a recommendation."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from ascend_spec.observe.runs import Completion, Drafter, accepted_by_position
from ascend_spec.tools.output import table
from ascend_spec.tools.output.plots import bar_chart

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

    def __str__(self) -> str:
        extras = [f"context={self.context}"] * bool(self.context) + [f"PCP={self.pcp}"] * (
            self.pcp > 1
        )
        return " ".join([f"K={self.k}", f"B={self.batch}", *extras])


@dataclass(frozen=True)
class Sample:
    tokens_per_second: float
    completions: list[Completion]
    steps: list[dict[str, float]]


@dataclass
class Series:
    """One drafter in one case."""

    samples: list[Sample] = field(default_factory=list)
    counts: list[dict[str, float]] = field(default_factory=list)  # of each counted step
    buffer_bytes: int = 0
    failure: str | None = None


def _spread(values: list[float]) -> dict[str, float]:
    return {"median": median(values), "least": min(values), "most": max(values)}


def _shown(spread: dict[str, float] | None, digits: int) -> str:
    return "{0:.{3}f} ({1:.{3}f}-{2:.{3}f})".format(*spread.values(), digits) if spread else ""


def _speeds(series: Series) -> list[float]:
    return [sample.tokens_per_second for sample in series.samples]


def _host_ms(series: Series) -> list[float]:
    return [median(step["host_ms"] for step in s.steps) for s in series.samples if s.steps]


def _ratio(own: list[float], other: list[float]) -> dict[str, float] | None:
    """Repeat by repeat, since each has prompts of its own."""
    ratios = [a / b for a, b in zip(own, other, strict=False)]
    return _spread(ratios) if ratios else None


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


def _verdict(gain: float | None) -> str:
    if gain is None:
        return "plain decoding failed"
    advice = "faster" if gain > 1 else "SLOWER, so leave speculation off"
    return f"{gain:.2f} times plain decoding: {advice}"


@dataclass
class Results:
    device: str
    cases: dict[Case, dict[str, Series]] = field(default_factory=dict)

    def of(self, case: Case, drafter: str) -> Series:
        return self.cases.setdefault(case, {name: Series() for name in DRAFTERS})[drafter]

    def _figures(self, case: Case, drafter: str) -> dict[str, Any]:
        own, plain, stock = (self.of(case, name) for name in (drafter, "plain", "stock"))
        if own.failure:
            return {"failure": own.failure}
        figures: dict[str, Any] = {
            "tokens_per_second": _spread(_speeds(own)),
            "ms_per_token": 1000 * case.batch / median(_speeds(own)),
        }
        if drafter == "plain":
            return figures
        steps, accepted = accepted_by_position(
            [c for s in own.samples for c in s.completions], case.k
        )
        return figures | {
            "speed_over_plain": _ratio(_speeds(own), _speeds(plain)),
            "acceptance_length": 1 + sum(accepted) / steps,
            "same_text_as_plain": _same_text(own, plain),
            "host_ms": _spread(_host_ms(own)),
            "host_time_over_stock": _ratio(_host_ms(own), _host_ms(stock)),
            "step": {name: median(step[name] for step in own.counts) for name in _COUNTS},
            "kernels": _kernel_counts(own.counts),
            "buffer_mib": own.buffer_bytes / 2**20,
        }

    def _recommended(self) -> tuple[str, float | None]:
        """Flags for the K and PCP at which ours was fastest overall, and its gain over plain."""
        by_setting: dict[tuple[int, int], list[dict[str, Any]]] = {}
        for case in self.cases:
            by_setting.setdefault((case.k, case.pcp), []).append(self._figures(case, "ours"))

        def overall(setting: tuple[int, int], name: str) -> float:
            medians = [figures[name]["median"] for figures in by_setting[setting] if figures[name]]
            return geometric_mean(medians) if medians else 0

        k, pcp = best = max(by_setting, key=lambda setting: overall(setting, "tokens_per_second"))
        batches = {case.batch for case in self.cases}
        batches |= {2**power for power in range(max(batches).bit_length())}  # to bound padding
        sizes = json.dumps({"cudagraph_capture_sizes": [(k + 1) * b for b in sorted(batches)]})
        flags = f"--speculative-config.num_speculative_tokens {k} --compilation-config '{sizes}'"
        flags += f" --prefill-context-parallel-size {pcp}" * (pcp > 1)
        return flags, overall(best, "speed_over_plain") or None

    def data(self) -> dict[str, Any]:
        cases = [
            asdict(c) | {name: self._figures(c, name) for name in DRAFTERS} for c in self.cases
        ]
        flags, gain = self._recommended()
        return {"cases": cases, "recommended_flags": flags, "recommended_speed_over_plain": gain}

    def plot(self) -> str:
        series: dict[str, list[float | None]] = {
            name: [
                median(_speeds(c[name])) if not c[name].failure else None
                for c in self.cases.values()
            ]
            for name in DRAFTERS
        }
        labels = [str(case) for case in self.cases]
        return bar_chart(f"Decoding speed. Device: {self.device}", ("", "tokens/s"), labels, series)

    def text(self, plot: Path) -> str:
        overall, per_step, per_kernel, notes = [], [], [], []
        for case, drafter in ((case, name) for case in self.cases for name in DRAFTERS):
            own = self._figures(case, drafter)
            if "failure" in own:
                notes.append(f"{case}, {drafter}: {own['failure']}")
                continue
            overall.append([case, drafter, *_overall_cells(own)])
            if drafter != "plain":
                per_step.append([case, drafter, *_step_cells(own)])
                for kernel, counts in own["kernels"].items():
                    per_kernel.append([case, kernel, *(f"{n:.0f}" for n in counts.values())])
        flags, gain = self._recommended()
        if self.device == "emulated":
            notes.append(
                "The counts hold on an NPU. The times are a CPU's, and say nothing of one."
            )
        notes += [f"The plot is {plot}", f"Recommended ({_verdict(gain)}):"]
        overall_headers = ["tokens/s", "ms/token", "over plain", "length", "same text"]
        step_headers = [*_COUNTS.values(), "host ms", "over stock", "buffers, MiB"]
        kernel_headers = ["a launch", "kernel", *_KERNEL_COUNTS.values()]
        return "\n\n".join(
            [
                "Medians, with the range over repeats.",
                table(["case", "drafter", *overall_headers], overall),
                table(["a decode step", "drafter", *step_headers], per_step),
                *([table(kernel_headers, per_kernel)] if per_kernel else []),
                "\n".join([*notes, f"  {flags}"]),
            ]
        )


def _overall_cells(own: dict[str, Any]) -> list[str]:
    cells = [_shown(own["tokens_per_second"], 1), f"{own['ms_per_token']:.1f}"]
    if "step" in own:
        cells += [_shown(own["speed_over_plain"], 2), f"{own['acceptance_length']:.2f}"]
        same = own["same_text_as_plain"]
        cells.append("" if same is None else f"{same:.0%}")
    return cells


def _step_cells(own: dict[str, Any]) -> list[str]:
    counts = [f"{count:g}" for count in own["step"].values()]
    times = [_shown(own["host_ms"], 2), _shown(own["host_time_over_stock"], 2)]
    return [*counts, *times, f"{own['buffer_mib']:.1f}"]
