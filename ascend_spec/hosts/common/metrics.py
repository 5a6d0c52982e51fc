"""Adds the drafter's counters to the server's /metrics. They are fetched from the workers."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from fastapi import FastAPI, Request, Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.concurrency import run_in_threadpool
from starlette.routing import Route
from vllm.engine.protocol import EngineClient
from vllm.v1.engine.exceptions import EngineDeadError

from ascend_spec.core.stats import StatsReport

_WAIT_S = 2  # the workers answer between steps, and a scrape must not wait out a long one


class _DrafterCollector(Collector):
    def __init__(self) -> None:
        self._stats: StatsReport | None = None
        self._fetch: asyncio.Task[None] | None = None

    async def refresh(self, engine: EngineClient) -> None:
        async def fetch() -> None:
            with suppress(EngineDeadError):
                self._stats, *_ = await engine.collective_rpc("ascend_spec_stats")

        if self._fetch is None or self._fetch.done():
            self._fetch = asyncio.create_task(fetch())
        await asyncio.wait([self._fetch], timeout=_WAIT_S)

    def collect(self) -> Iterator[Metric]:
        if (stats := self._stats) is None:
            return
        steps = CounterMetricFamily(
            "ascend_spec_draft_steps",
            "Steps of the drafter, by how they ran.",
            labels=["mode", "capture_size"],
        )
        steps.add_metric(["eager", ""], stats["eager_steps"])
        for size, replays in stats["replays_by_size"].items():
            steps.add_metric(["graph", size], replays)
        yield steps
        yield GaugeMetricFamily("ascend_spec_draft_graphs", "Graphs captured.", stats["graphs"])
        yield CounterMetricFamily(
            "ascend_spec_draft_host_seconds", "Wall time in the drafter.", stats["host_seconds"]
        )


def extend_metrics(app: FastAPI) -> None:
    stock = next(
        route for route in app.routes if isinstance(route, Route) and route.path == "/metrics"
    )
    drafter = _DrafterCollector()

    async def metrics(request: Request) -> Response:
        await drafter.refresh(request.app.state.engine_client)
        page = await run_in_threadpool(stock.endpoint, request)
        kind = page.headers["content-type"]
        return Response(page.body + generate_latest(drafter), media_type=kind)

    app.add_api_route("/metrics", metrics)
    app.routes.insert(0, app.routes.pop())  # the first route that matches is taken
