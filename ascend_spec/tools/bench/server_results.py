"""The figures of running servers. A report holds every timing, so a later run can take it in."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools import provenance
from ascend_spec.tools.bench import evidence
from ascend_spec.tools.output import REPORT_VERSION, table
from ascend_spec.tools.output.plots import bar, bar_chart
from ascend_spec.tools.stored import read_object, validated


class Work(BaseModel):
    batches: list[int]
    contexts: list[int]
    tokens: int
    repeats: int
    prompts_sha256: str
    temperature: float = 0
    top_p: float = 1


class Timings(BaseModel):
    batch: int
    context: int
    speeds: list[Annotated[float, Field(gt=0, allow_inf_nan=False)]] = []  # one for each repeat


class ServerFigures(BaseModel):
    url: str
    model: str
    k: int
    flags: list[str]
    versions: dict[str, str]
    acceptance_length_by_k: list[float] = []
    cases: list[Timings]


class _Report(BaseModel):
    work: Work
    servers: list[ServerFigures]


def _read_report(path: Path) -> _Report:
    stored = read_object(path, "bench --url --json prints one.")
    if "servers" not in stored:
        raise CouldNotRun(f"{path} is not a report of bench --url.")
    return validated(_Report, stored, path, REPORT_VERSION)


@dataclass
class ServerResults:
    work: Work
    servers: list[ServerFigures] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_whole: bool = False

    def add_earlier(self, path: Path) -> None:
        report, work = _read_report(path), self.work
        for name, stored in report.work:
            if stored != (now := getattr(work, name)):
                raise CouldNotRun(
                    f"{path} was measured with {name} = {stored}, but this run has {now}."
                )
        sizes = [
            (batch, context, work.repeats) for batch in work.batches for context in work.contexts
        ]
        for server in report.servers:
            if [(case.batch, case.context, len(case.speeds)) for case in server.cases] != sizes:
                raise CouldNotRun(f"{path} lacks some timings of {server.url}: measure it again.")
            if server not in self.servers:  # each report holds those that it took in
                self.servers.append(server)
        self.notes.append(
            f"{path} is of another time: any change in the machine's load counts too."
        )

    @property
    def _named(self) -> dict[str, ServerFigures]:
        return {f"#{number} K={each.k}": each for number, each in enumerate(self.servers, 1)}

    def _speeds(self, cases: slice = slice(None)) -> dict[str, list[float]]:
        return {
            name: evidence.over_sizes(case.speeds for case in server.cases[cases])
            for name, server in self._named.items()
        }

    def data(self) -> dict[str, object]:
        report = _Report(work=self.work, servers=self.servers).model_dump() | {"notes": self.notes}
        if not self.is_whole or not self.servers:
            return report
        names = evidence.may_be_fastest(self._speeds())
        candidates = [list(self._named).index(name) for name in names]
        return report | {"can_tell": len(names) == 1, "candidates": candidates}

    def plot(self) -> str:
        series = {
            name: [bar(case.speeds) for case in server.cases]
            for name, server in self._named.items()
        }
        labels = [evidence.size_name(b, c) for b in self.work.batches for c in self.work.contexts]
        return bar_chart(
            "A client's decoding speed: medians, and the range over repeats",
            ("requests at once", "tokens/s"),
            labels,
            series,
        )

    def text(self, plot: Path) -> str:
        heads, rows, lengths = [], [], {}
        for name, server in self._named.items():
            heads += [f"{name}: {server.model} at {server.url}"]
            heads += provenance.lines(server.flags, server.versions)
            lengths[name] = server.acceptance_length_by_k
            for case, first in zip(server.cases, self.servers[0].cases, strict=True):
                speed = evidence.shown(evidence.spread(case.speeds), 1)
                ratio = evidence.shown(evidence.ratio_spread(case.speeds, first.speeds), 2)
                rows.append([evidence.size_name(case.batch, case.context), name, speed, ratio])
        parts = [
            "\n".join(heads),
            "Medians, with the range over repeats. Any other traffic is in these times.",
            table(["case", "server", "tokens/s", "over #1"], rows),
            evidence.lengths_table(lengths),
            "\n".join([*self.notes, f"The plot is {plot}", *self._verdicts()]),
        ]
        return "\n\n".join(filter(None, parts))

    def _verdicts(self) -> list[str]:
        if not self.is_whole or len(self.servers) < 2:
            return []
        cases, lines = self.servers[0].cases, []
        for at, case in enumerate(cases) if len(cases) > 1 else ():
            found = evidence.choice(evidence.may_be_fastest(self._speeds(slice(at, at + 1))))
            lines.append(f"At {evidence.size_name(case.batch, case.context)}, {found}.")
        names = evidence.may_be_fastest(self._speeds())
        more = " More --repeats or --tokens may settle it." * (len(names) > 1)
        return [*lines, f"Overall, {evidence.choice(names)}.{more}"]
