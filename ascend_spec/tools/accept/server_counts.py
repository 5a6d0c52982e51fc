"""Measures a running server's acceptance, through its OpenAI API and /metrics."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families

from ascend_spec.observe.runs import CouldNotRun, Prompt

_STEPS = "vllm:spec_decode_num_drafts_total"
_ACCEPTED = "vllm:spec_decode_num_accepted_tokens_per_pos_total"
_GENERATED = "vllm:generation_tokens_total"
_METRICS_LAG_S = 5


class GatedServer:
    def __init__(self, url: str, model: str) -> None:
        key = os.environ.get("VLLM_API_KEY")
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._url, self._model = url.rstrip("/").removesuffix("/v1"), model
        self._http = httpx.Client(headers=headers, timeout=httpx.Timeout(3600, connect=10))

    def _request(self, route: str, body: dict[str, Any] | None = None) -> httpx.Response:
        address = self._url + route
        try:
            if body is None:
                reply = self._http.get(address)
            else:
                reply = self._http.post(address, json={"model": self._model} | body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise CouldNotRun(f"cannot reach {address}: {error}") from None
        if not reply.is_success:
            hint = " Set VLLM_API_KEY." * (reply.status_code == 401)
            raise CouldNotRun(f"{address} answered {reply.status_code}: {reply.text:.300}{hint}")
        return reply

    def _counters(self) -> Counter[tuple[str, str]]:
        """By name and by position or mode, summed over engines."""
        totals: Counter[tuple[str, str]] = Counter()
        try:
            families = list(text_string_to_metric_families(self._request("/metrics").text))
        except ValueError:
            raise CouldNotRun(f"{self._url}/metrics is not a Prometheus page.") from None
        for sample in (sample for family in families for sample in family.samples):
            if sample.name.startswith(("vllm:spec_decode", "ascend_spec", _GENERATED)):
                label = sample.labels.get("position", sample.labels.get("mode", ""))
                totals[sample.name, label] += int(sample.value)
        return totals

    def positions(self) -> int:
        if count := sum(name == _ACCEPTED for name, _ in self._counters()):
            return count
        raise CouldNotRun(f"{self._url} reports no speculative decoding in /metrics.")

    def graphs(self) -> tuple[int, int]:
        """How many the drafter has captured, and how often it has replayed one."""
        now = self._counters()
        return now["ascend_spec_draft_graphs", ""], now["ascend_spec_draft_steps_total", "graph"]

    def encode(self, prompt: Prompt, max_tokens: int) -> list[int]:
        try:
            reply = self._request("/tokenize", prompt.request).json()
        except CouldNotRun as error:
            if "chat template" not in str(error) or prompt.bare_text is None:
                raise CouldNotRun(f"{prompt.place}: {error}") from None
            reply = self._request("/tokenize", {"prompt": prompt.bare_text}).json()
        prompt.check_fits(reply["count"], max_tokens, reply["max_model_len"])
        return reply["tokens"]

    def measure(self, prompts: list[list[int]], max_tokens: int, positions: int) -> list[int]:
        """The steps, and each position's accepted count, of these prompts alone."""

        def complete(ids: list[int]) -> int:
            body = {"prompt": ids, "max_tokens": max_tokens, "temperature": 0}
            # Else the model's generation_config.json can set them, as it does not offline.
            body |= {"repetition_penalty": 1.0, "presence_penalty": 0, "frequency_penalty": 0}
            return self._request("/v1/completions", body).json()["usage"]["completion_tokens"]

        before = self._counters()
        with ThreadPoolExecutor(min(len(prompts), 64)) as pool:
            ours = sum(pool.map(complete, prompts))
        deadline = time.monotonic() + _METRICS_LAG_S
        while (gained := self._counters() - before)[_GENERATED, ""] != ours:
            if time.monotonic() > deadline:
                raise CouldNotRun(
                    f"The server generated {gained[_GENERATED, '']} tokens, of which the gate "
                    f"asked for {ours}. Its counters are shared: send it nothing else meanwhile."
                )
            time.sleep(0.1)
        return [gained[_STEPS, ""], *(gained[_ACCEPTED, str(at)] for at in range(positions))]
