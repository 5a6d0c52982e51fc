"""What the differential test loads into its servers."""

import asyncio
import gc

import torch
from vllm.v1.engine import async_llm
from vllm.v1.engine.output_processor import RequestOutputCollector


class Gauge:
    """A worker extension."""

    def device_bytes(self):
        gc.collect()
        return torch.npu.memory_allocated()


class _Queue(RequestOutputCollector):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        queue = asyncio.Queue()
        self.put, self._next = queue.put_nowait, queue.get

    async def get(self):
        if isinstance(output := await self._next(), Exception):
            raise output
        return output


class NeverBehind:
    """Middleware for the plain server, which then streams as on an idle machine.

    Left alone, it merges the deltas that arrive while it waits for a core.
    """

    def __new__(cls, app):
        async_llm.RequestOutputCollector = _Queue
        return app
