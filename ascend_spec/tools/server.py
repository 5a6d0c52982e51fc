"""A running server, as the tools see it through its OpenAI API and /metrics."""

import functools
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample
from tqdm import tqdm

from ascend_spec.observe.runs import Completion, CouldNotRun, Prompt

_STEPS = "vllm:spec_decode_num_drafts_total"
_ACCEPTED = "vllm:spec_decode_num_accepted_tokens_per_pos_total"
_GENERATED = "vllm:generation_tokens_total"
_OWN_STEPS = "ascend_spec_steps"  # asked for in `vllm_xargs`, answered in `kv_transfer_params`
_METRICS_LAG_S = 5
# Else the model's generation_config.json can set them, as it does not offline.
_NEUTRAL = {"top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1.0}
_NEUTRAL |= {"presence_penalty": 0, "frequency_penalty": 0}
_HINTS = {
    401: " Set VLLM_API_KEY.",
    404: " The tools need /v1/models, /v1/completions, /tokenize, /version and /metrics.",
}


class SharedCounters(CouldNotRun):
    """The server's totals hold other requests than ours."""


class Server:
    def __init__(self, url: str, model: str | None) -> None:
        key = os.environ.get("VLLM_API_KEY")
        self._base = url.rstrip("/").removesuffix("/v1")
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(3600, connect=10),
            # vLLM drops a connection after an error, and does not say so.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )
        self.url = _without_password(self._base)  # for messages and reports
        cards = self._json("/v1/models").get("data") or [{}]
        card: dict[str, Any] = next((each for each in cards if model in (None, each.get("id"))), {})
        if "id" not in card:
            names = [each.get("id") for each in cards]
            raise CouldNotRun(f"{self.url} serves {names}, and not {model!r}.")
        self.model, self.context = card["id"], card.get("max_model_len") or sys.maxsize
        self._lacks_template = False
        self.weights = card.get("root") or self.model  # its name before --served-model-name

    @contextmanager
    def reply(self, route: str, body: dict[str, Any] | None = None) -> Iterator[httpx.Response]:
        """With its body unread. Leaving it early ends the request."""
        sent = body and {"model": self.model} | body
        try:
            with self._http.stream("POST" if body else "GET", self._base + route, json=sent) as got:
                if not got.is_success:
                    said = got.read().decode(errors="replace")[:300]
                    hint = _HINTS.get(got.status_code, "")
                    raise CouldNotRun(f"{self.url}{route} answered {got.status_code}: {said}{hint}")
                yield got
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise CouldNotRun(f"cannot reach {self.url}{route}: {error}") from None
        except ValueError:
            raise CouldNotRun(f"{self.url}{route} does not answer as vLLM does.") from None

    def _json(self, route: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        with self.reply(route, body) as got:
            got.read()
            return got.json()

    def _samples(self) -> list[Sample]:
        with self.reply("/metrics") as got:
            families = text_string_to_metric_families(got.read().decode())
            return [sample for family in families for sample in family.samples]

    def _counters(self) -> Counter[tuple[str, str]]:
        """By name and by position or mode, summed over data-parallel ranks."""
        totals: Counter[tuple[str, str]] = Counter()
        for sample in self._samples():
            if sample.name.startswith(("vllm:spec_decode", "ascend_spec", _GENERATED)):
                label = sample.labels.get("position", sample.labels.get("mode", ""))
                totals[sample.name, label] += int(sample.value)
        return totals

    def describe(self) -> tuple[list[str], dict[str, str]]:
        """Its settings and its versions. Without the plugin, it tells only vLLM's version."""
        launches = [each for each in self._samples() if each.name == "ascend_spec_launch_info"]
        if not launches:
            return [], {"vllm": self._json("/version")["version"]}
        labels = launches[0].labels
        versions = {
            name.removesuffix("_version").replace("_", "-"): labels.pop(name)
            for name in list(labels)
            if name.endswith("_version")
        }
        return [f"{name}={value}" for name, value in labels.items()], versions

    @functools.cached_property
    def _probe(self) -> dict[str, Any] | None:
        return _own_steps(self._complete("Hello", 1, sampling(0, 0)))

    @property
    def counts_each_request(self) -> bool:
        return self._probe is not None

    @functools.cached_property
    def positions(self) -> int:
        """K, which is 0 without speculation."""
        if self._probe:
            return self._probe["positions"]
        return sum(name == _ACCEPTED for name, _ in self._counters())

    def graphs(self) -> tuple[int, int]:
        """How many the drafter has captured, and how often it has replayed one."""
        now = self._counters()
        return now["ascend_spec_draft_graphs", ""], now["ascend_spec_draft_steps_total", "graph"]

    def encode(self, prompt: Prompt, max_tokens: int) -> list[int]:
        is_bare = self._lacks_template and prompt.bare_text is not None
        try:
            reply = self._json(
                "/tokenize", {"prompt": prompt.bare_text} if is_bare else prompt.request
            )
        except CouldNotRun as error:
            if "chat template" not in str(error) or is_bare or prompt.bare_text is None:
                raise CouldNotRun(f"{prompt.place}: {error}") from None
            self._lacks_template = True
            return self.encode(prompt, max_tokens)
        prompt.check_fits(reply["count"], max_tokens, reply["max_model_len"])
        return reply["tokens"]

    def _complete(self, prompt: object, max_tokens: int, how: dict[str, Any]) -> dict[str, Any]:
        body = {"prompt": prompt, "max_tokens": max_tokens, "vllm_xargs": {_OWN_STEPS: 1}}
        return self._json("/v1/completions", body | how)

    def _complete_all(
        self, prompts: dict[int, list[int]], max_tokens: int, temperature: float, at_once: int
    ) -> list[dict[str, Any]]:
        def complete(number: int) -> dict[str, Any]:
            return self._complete(prompts[number], max_tokens, sampling(temperature, number))

        with ThreadPoolExecutor(at_once) as pool:
            replies = pool.map(complete, prompts)
            return list(tqdm(replies, total=len(prompts), unit="prompt", leave=False, delay=2))

    def completions(
        self, prompts: list[list[int]], max_tokens: int, temperature: float, at_once: int
    ) -> list[Completion]:
        """The steps of each request, whatever else the server is doing."""
        replies = self._complete_all(dict(enumerate(prompts)), max_tokens, temperature, at_once)
        completions = []
        for ids, reply in zip(prompts, replies, strict=True):
            if (own := _own_steps(reply)) is None or own["positions"] != self.positions:
                raise CouldNotRun(f"{self.url} leads to servers that speculate in different ways.")
            completion, context = Completion(text=reply["choices"][0]["text"]), len(ids) + 1
            for accepted in own["accepted"]:
                completion.steps.append((context, accepted))
                context += accepted + 1
            completions.append(completion)
        return completions

    def totals(
        self, prompts: dict[int, list[int]], max_tokens: int, temperature: float, at_once: int
    ) -> list[int]:
        """The steps, then each position's accepted count, by what /metrics gains meanwhile."""
        positions, before = range(self.positions), self._counters()
        replies = self._complete_all(prompts, max_tokens, temperature, at_once)
        ours = sum(reply["usage"]["completion_tokens"] for reply in replies)
        deadline = time.monotonic() + _METRICS_LAG_S
        while (gained := self._counters() - before)[_GENERATED, ""] != ours:
            if time.monotonic() > deadline:
                raise SharedCounters(
                    f"{self.url} generated {gained[_GENERATED, '']} tokens, of which we asked for "
                    f"{ours}, and it gives only totals. To be measured beside other traffic, it "
                    "must run this release of ascend-spec with the plugin on, and any proxy must "
                    "pass on a request's vllm_xargs and a reply's kv_transfer_params."
                )
            time.sleep(0.1)
        return [gained[_STEPS, ""], *(gained[_ACCEPTED, str(at)] for at in positions)]


def sampling(temperature: float, number: int) -> dict[str, Any]:
    """As offline, a request's number is its seed."""
    return _NEUTRAL | {"temperature": temperature} | ({"seed": number} if temperature else {})


def _own_steps(reply: dict[str, Any]) -> dict[str, Any] | None:
    return (reply.get("kv_transfer_params") or {}).get(_OWN_STEPS)


def _without_password(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url, count=1)
