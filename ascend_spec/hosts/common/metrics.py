"""Adds the drafter's counters to the server's /metrics. reports.py brings them here.

Each has vLLM's label `engine`, which is the data-parallel rank.
"""

import json
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.concurrency import run_in_threadpool
from starlette.routing import Route
from vllm.config import VllmConfig
from vllm.v1.engine.async_llm import AsyncLLM

from ascend_spec.config import Options
from ascend_spec.hosts.common import who_drafts

_PLAIN = {  # by the key of a report: the metric's kind, name and meaning
    "graphs": (GaugeMetricFamily, "ascend_spec_draft_graphs", "Graphs captured."),
    "host_seconds": (
        CounterMetricFamily,
        "ascend_spec_draft_host_seconds",
        "Wall time in the drafter.",
    ),
    "estimated_gain": (
        GaugeMetricFamily,
        "ascend_spec_estimated_gain",
        "Tokens a second at the best K over those with no drafts, at the latest load.",
    ),
}
_LABELLED = {  # by the key of a report: the label of its counts, and their meaning
    "drafted_tokens": ("source", "Drafts that the target verified, by where they came from."),
    "accepted_tokens": ("source", "Drafts that the target accepted, by where they came from."),
    "steps_by_drafts": ("drafts", "Steps, by how many drafts they left for each request."),
}
_Report = dict[str, Any]  # a StatsReport and a PaceReport, of which some keys may be absent


class _Inbox:
    """It stands where the client keeps the future of a utility call, and takes every answer."""

    def __init__(self, waiting: dict[int, Any]) -> None:
        self._waiting, self.call = waiting, uuid.uuid1().int >> 64
        self.report: _Report = {}
        waiting[self.call] = self

    def set_result(self, report: _Report) -> None:
        self.report, self._waiting[self.call] = report, self


class DrafterCollector(Collector):
    def __init__(self) -> None:
        self._inboxes: dict[int, _Inbox] = {}  # by data-parallel rank
        self._launch: dict[str, str] = {}

    async def follow(self, engine: AsyncLLM) -> None:
        """It returns at once, unless a rank is new."""
        self._launch = self._launch or _describe(engine.vllm_config)
        client = engine.engine_core
        for rank, identity in zip(client.engine_ranks_managed, client.core_engines, strict=False):
            if rank not in self._inboxes:
                inbox = self._inboxes[rank] = _Inbox(client.utility_results)
                call = ("ascend_spec_report_to", client.client_index, inbox.call)
                first = await client._call_utility_async(*call, engine=identity)
                inbox.report = inbox.report or first

    def collect(self) -> Iterator[Metric]:
        yield InfoMetricFamily("ascend_spec_launch", "Versions and settings.", self._launch)
        reports = {
            str(rank): own.report for rank, own in sorted(self._inboxes.items()) if own.report
        }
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
        yield from (family for family in _families(reports) if family.samples)


def _families(reports: dict[str, _Report]) -> Iterator[Metric]:
    for key, (kind, name, meaning) in _PLAIN.items():
        family = kind(name, meaning, labels=["engine"])
        for rank in (rank for rank, report in reports.items() if key in report):
            family.add_metric([rank], reports[rank][key])
        yield family
    for key, (label, meaning) in _LABELLED.items():
        counts = CounterMetricFamily(f"ascend_spec_{key}", meaning, labels=["engine", label])
        for rank, report in reports.items():
            for name, count in report.get(key, {}).items():
                counts.add_metric([rank, name], count)
        yield counts


def _describe(config: VllmConfig) -> dict[str, str]:
    """What bears on acceptance and speed, under the names of vLLM's flags."""
    packages = ("ascend_spec", "vllm", "vllm_ascend", "torch")
    model, speculation = config.model_config, config.speculative_config
    draft = getattr(speculation, "draft_model_config", None)
    sizes = ("data", "tensor", "prefill_context", "decode_context")
    decision = who_drafts.decide(config)
    settings = {
        "drafter": decision.drafter,
        "method": speculation and speculation.method,
        "draft": draft and Path(draft.model).name,
        "num_speculative_tokens": config.num_speculative_tokens,
        "dtype": str(model.dtype).removeprefix("torch."),
        "quantization": model.quantization,
        "max_model_len": model.max_model_len,
        "max_num_seqs": config.scheduler_config.max_num_seqs,
        "async_scheduling": config.scheduler_config.async_scheduling,
        "cudagraph_mode": config.compilation_config.cudagraph_mode.name,
        "options": json.dumps(asdict(Options.parse(config.additional_config)) | decision.options),
    }
    for name in (*(f"{kind}_parallel_size" for kind in sizes), "enable_expert_parallel"):
        settings[name] = getattr(config.parallel_config, name)
    versions = {f"{package}_version": metadata.version(package) for package in packages}
    return versions | {name: str(value) for name, value in settings.items()}


def extend_metrics(app: FastAPI) -> None:
    stock = next(
        route for route in app.routes if isinstance(route, Route) and route.path == "/metrics"
    )
    drafter, stock_life = DrafterCollector(), app.router.lifespan_context

    @asynccontextmanager
    async def life(app: FastAPI) -> AsyncIterator[Any]:
        if app.state.engine_client is not None:
            await drafter.follow(app.state.engine_client)
        async with stock_life(app) as state:
            yield state

    async def metrics(request: Request) -> Response:
        """Ours are read after vLLM's, and so are never the older."""
        page = await run_in_threadpool(stock.endpoint, request)
        if request.app.state.engine_client is not None:
            await drafter.follow(request.app.state.engine_client)
        kind = page.headers["content-type"]
        return Response(page.body + generate_latest(drafter), media_type=kind)

    app.router.lifespan_context = life
    app.add_api_route("/metrics", metrics)
    app.routes.insert(0, app.routes.pop())  # the first route that matches is taken
