"""The engines of a launch: one process for each data-parallel rank, all called at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any

from ascend_spec.observe.engine import EngineProcess
from ascend_spec.observe.runs import Completion, Launch


class Ranks:
    """A name stands for a function of session.py. Prompts are dealt to the ranks in turn."""

    def __init__(self, log: Path) -> None:
        self._log, self._processes = log, [EngineProcess(log)]
        self._are_idle = True

    def __len__(self) -> int:
        return len(self._processes)

    def start(self, launch: Launch) -> None:
        size, port = self.call("plan_ranks", launch)
        for _ in range(1, size):
            self._processes.append(EngineProcess(self._log))
        self._call_each("start", [(launch, rank, port) for rank in range(size)])

    def call(self, function: str, *args: object) -> Any:
        """Calls it on every rank, and returns the first one's result."""
        return self.call_all(function, *args)[0]

    def call_all(self, function: str | Callable[..., object], *args: object) -> list[Any]:
        return self._call_each(function, [args] * len(self))

    def submit(self, prompts: list[list[int]], sampling: dict[str, object]) -> None:
        numbered = list(enumerate(prompts))
        shares = [dict(numbered[rank :: len(self)]) for rank in range(len(self))]
        self._call_each("submit", [(share, sampling) for share in shares])

    def completions(self) -> list[Completion]:
        merged = {n: each for share in self.call_all("completions") for n, each in share.items()}
        return [merged[number] for number in sorted(merged)]

    def _call_each(
        self, function: str | Callable[..., object], arguments: Sequence[tuple]
    ) -> list[Any]:
        self._are_idle = False
        pairs = zip(self._processes, arguments, strict=True)
        begun = {process.begin(function, *args): process for process, args in pairs}
        for call in as_completed(begun):  # a rank that fails leaves the others waiting for it
            begun[call].finish(call)
        self._are_idle = True
        return [call.result() for call in begun]

    def close(self) -> None:
        for process in self._processes:
            process.close() if self._are_idle else process.close(patience_s=2)
