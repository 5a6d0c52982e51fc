"""Adds the drafter's counters to the server's /metrics. They are fetched from the workers.

Each has vLLM's label `engine`, which is the data-parallel rank.
"""

import asyncio
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import cast

from fastapi import FastAPI, Request, Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.concurrency import run_in_threadpool
from starlette.routing import Route
from vllm.config import VllmConfig
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.core_client import AsyncMPClient
from vllm.v1.engine.exceptions import EngineDeadError

from ascend_spec.config import Options
from ascend_spec.core.stats import StatsReport
from ascend_spec.hosts.common import who_drafts

_WAIT_S = 2  # the workers answer between steps, and a scrape must not wait out a long one
_PLAIN = {  # by the key of a report: the metric's kind, name and meaning
    "graphs": (GaugeMetricFamily, "ascend_spec_draft_graphs", "Graphs captured."),
    "host_seconds": (
        CounterMetricFamily,
        "ascend_spec_draft_host_seconds",
        "Wall time in the drafter.",
    ),
}
_BY_SOURCE = {  # a report has these keys only with the option `lookup`
    "drafted_tokens": "Drafts that the target verified, by where they came from.",
    "accepted_tokens": "Drafts that the target accepted, by where they came from.",
}


class DrafterCollector(Collector):
    def __init__(self) -> None:
        self.reports: dict[int, StatsReport] = {}  # of each DP rank's last worker, which drafts
        self.launch: dict[str, str] = {}
        self._fetches: dict[int, asyncio.Task[None]] = {}

    async def refresh(self, engine: AsyncLLM) -> None:
        self.launch = self.launch or _describe(engine.vllm_config)
        client = engine.engine_core
        for rank, identity in zip(client.engine_ranks_managed, client.core_engines, strict=True):
            if rank not in self._fetches or self._fetches[rank].done():
                self._fetches[rank] = asyncio.create_task(self._fetch(client, rank, identity))
        await asyncio.wait(self._fetches.values(), timeout=_WAIT_S)

    async def _fetch(self, client: AsyncMPClient, rank: int, identity: bytes) -> None:
        """vLLM's own `collective_rpc` keeps only the first rank's answer."""
        call = ("collective_rpc", "ascend_spec_stats", None, (), None)
        with suppress(EngineDeadError):
            *_, self.reports[rank] = await client._call_utility_async(*call, engine=identity)

    def collect(self) -> Iterator[Metric]:
        yield InfoMetricFamily("ascend_spec_launch", "Versions and settings.", self.launch)
        reports = {str(rank): report for rank, report in sorted(self.reports.items())}
        steps = CounterMetricFamily(
            "ascend_spec_draft_steps",
            "Steps of the drafter, by how they ran.",
            labels=["engine", "mode", "capture_size"],
        )
        for rank, report in reports.items():
            steps.add_metric([rank, "eager", ""], report["eager_steps"])
            for size, replays in report["replays_by_size"].items():
                steps.add_metric([rank, "graph", size], replays)
        yield steps
        for key, (kind, name, meaning) in _PLAIN.items():
            family = kind(name, meaning, labels=["engine"])
            for rank, report in reports.items():
                family.add_metric([rank], dict(report)[key])
            yield family
        for key, meaning in _BY_SOURCE.items():
            tokens = CounterMetricFamily(f"ascend_spec_{key}", meaning, labels=["engine", "source"])
            for rank, report in reports.items():
                for source, count in cast(dict[str, int], report.get(key, {})).items():
                    tokens.add_metric([rank, source], count)
            if tokens.samples:
                yield tokens


def _describe(config: VllmConfig) -> dict[str, str]:
    """What bears on acceptance and speed, under the names of vLLM's flags."""
    packages = ("ascend_spec", "vllm", "vllm_ascend", "torch")
    model, speculation = config.model_config, config.speculative_config
    draft = getattr(speculation, "draft_model_config", None)
    sizes = ("data", "tensor", "prefill_context", "decode_context")
    settings = {
        "drafter": who_drafts.decide(config).drafter,
        "method": speculation and speculation.method,
        "draft": draft and Path(draft.model).name,
        "num_speculative_tokens": config.num_speculative_tokens,
        "dtype": str(model.dtype).removeprefix("torch."),
        "quantization": model.quantization,
        "max_model_len": model.max_model_len,
        "max_num_seqs": config.scheduler_config.max_num_seqs,
        "async_scheduling": config.scheduler_config.async_scheduling,
        "cudagraph_mode": config.compilation_config.cudagraph_mode.name,
        "options": json.dumps(asdict(Options.parse(config.additional_config))),
    }
    for name in (*(f"{kind}_parallel_size" for kind in sizes), "enable_expert_parallel"):
        settings[name] = getattr(config.parallel_config, name)
    versions = {f"{package}_version": metadata.version(package) for package in packages}
    return versions | {name: str(value) for name, value in settings.items()}


def extend_metrics(app: FastAPI) -> None:
    stock = next(
        route for route in app.routes if isinstance(route, Route) and route.path == "/metrics"
    )
    drafter = DrafterCollector()

    async def metrics(request: Request) -> Response:
        await drafter.refresh(request.app.state.engine_client)
        page = await run_in_threadpool(stock.endpoint, request)
        kind = page.headers["content-type"]
        return Response(page.body + generate_latest(drafter), media_type=kind)

    app.add_api_route("/metrics", metrics)
    app.routes.insert(0, app.routes.pop())  # the first route that matches is taken
