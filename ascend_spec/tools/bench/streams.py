"""Times a server's decoding from the client's side, by when its streamed tokens arrive."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import linear_regression

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools.server import Server, sampling

_HEAD_START = 512  # tokens that a request may decode while the last one has yet to begin


class _Window:
    """It opens once every request is decoding, and closes when they have enough tokens more."""

    def __init__(self, requests: int, tokens_each: int) -> None:
        self._counts, self._wanted = [0] * requests, requests * tokens_each
        self._lock = threading.Lock()
        self._times: list[float] = []
        self._totals: list[int] = []
        self.is_closed = False

    def note(self, request: int, tokens: int) -> None:
        with self._lock:
            self._counts[request] += tokens
            if not self.is_closed and min(self._counts) > 1:
                self._times.append(time.perf_counter())
                self._totals.append(sum(self._counts))
                self.is_closed = self._totals[-1] - self._totals[0] >= self._wanted

    def tokens_per_second(self) -> float:
        """A slope, because a step's tokens come in a burst, which either end may cut."""
        return linear_regression(self._times, self._totals).slope


def decoding_speed(
    server: Server, prompts: list[list[int]], tokens_each: int, how: dict[str, float]
) -> float:
    window = _Window(len(prompts), tokens_each)

    def stream(number: int, ids: list[int]) -> None:
        most = min(server.context - len(ids), 4 * tokens_each + _HEAD_START)
        body = {
            "prompt": ids,
            "max_tokens": most,
            "ignore_eos": True,
            **sampling(how["temperature"], number),
            **how,
        }
        try:
            with server.reply(
                "/v1/completions", body | {"stream": True, "return_token_ids": True}
            ) as got:
                for line in got.iter_lines():
                    if line.startswith("data: {"):
                        window.note(number, _tokens_in(line, server))
                    if window.is_closed:
                        return
            raise CouldNotRun(
                f"A request ended before all {len(prompts)} were timed, so {server.url} may not "
                "run that many at once. Lower --batches, --contexts or --tokens."
            )
        finally:
            window.is_closed = True  # one that fails ends the others

    with ThreadPoolExecutor(len(prompts)) as pool:
        list(pool.map(stream, range(len(prompts)), prompts))
    return window.tokens_per_second()


def _tokens_in(line: str, server: Server) -> int:
    event = json.loads(line.removeprefix("data: "))
    if "choices" not in event:
        raise CouldNotRun(f"{server.url} broke off an answer: {event.get('error', event)}")
    return sum(len(choice.get("token_ids") or ()) for choice in event["choices"])
