"""Sends requests, alone or in a crowd with cancellations, resets, pauses and scrapes."""

import asyncio
import json
from collections import Counter
from contextlib import suppress

import aiohttp

from tests.differential.answers import Answer, difference
from tests.differential.cases import RESPONSES
from tests.harness.engine import RUNNER_V2

PAUSED = "Generation is paused"
PATIENCE = 300  # seconds
DISTURBANCES = {
    "/metrics": 6,
    "/reset_prefix_cache": 2,
    "/reset_prefix_cache?reset_running_requests=true": 6,
    "/pause?mode=keep": 1,
    "/pause?mode=keep&clear_cache=false": 1,
    "/pause?mode=wait": 1,
    "/pause?mode=abort": 1,
}


def _session(server, seconds=PATIENCE):
    # A new connection each time: the server closes idle ones, and a request could race with that.
    connector = aiohttp.TCPConnector(force_close=True)
    timeout = aiohttp.ClientTimeout(total=seconds)
    return aiohttp.ClientSession(server.url, connector=connector, timeout=timeout)


async def _ask(session, case, hang_up_after=None):
    headers = {"content-type": "application/json"}
    async with session.post(case.route, data=json.dumps(case.body), headers=headers) as reply:
        if reply.content_type != "text/event-stream":
            return Answer.parse(reply.status, [await reply.text()])
        events, unread = [], b""
        async for received in reply.content.iter_any():
            *lines, unread = (unread + received).split(b"\n")
            events += [line[6:] for line in lines if line.startswith(b"data: {")]
            if hang_up_after and len(events) >= hang_up_after:
                break
        return Answer.parse(reply.status, events)


def ask_alone(server, cases):
    async def one_by_one():
        async with _session(server) as session:
            return [await _ask(session, case) for case in cases]

    return asyncio.run(one_by_one())


def fault(case, answer, recorded, is_cut=False):
    """What is wrong with an answer, or None."""
    if case.is_contradictory:
        return None
    if case.refused_for:
        named = answer.status == 400 and case.refused_for in answer.events[-1]["error"]["message"]
        return None if named else f"not refused by name: HTTP {answer.status}, {answer.events}"
    return difference(answer, recorded, is_cut)


class Crowd:
    """Clients that share a list of requests, and an operator who will not leave the server be."""

    def __init__(self, server, clients, rng, requests_between_disturbances):
        self._server, self._clients, self._rng = server, clients, rng
        self._gap, self._disturbances = requests_between_disturbances, []
        self._aborts = self._pauses = 0  # odd while one is under way
        self.counts, self.faults = Counter(), []

    def send(self, recorded_cases):
        asyncio.run(self._send(iter(recorded_cases)))

    async def _send(self, work):
        # A request of low priority may wait for all the others. So the deadline is the crowd's,
        # and each answer renews it.
        session = _session(self._server, seconds=None)
        async with session as self._session, asyncio.timeout(PATIENCE) as self._deadline:
            self._due = asyncio.Queue()
            clients = asyncio.gather(*(self._client(work) for _ in range(self._clients)))
            clients.add_done_callback(lambda _: self._due.put_nowait(False))
            await asyncio.gather(clients, self._operator())

    async def _client(self, work):
        for case, recorded in work:
            self.counts["requests"] += 1
            if self._rng.randrange(self._gap) == 0:
                self._due.put_nowait(True)
            if self._rng.random() < 0.08:
                await self._cancel(case, recorded)
            await self._check(case, recorded)
            self._deadline.reschedule(asyncio.get_running_loop().time() + PATIENCE)

    async def _cancel(self, case, recorded):
        """The request is then sent again, so that every one is held to its whole record."""
        self.counts["cancelled"] += 1
        if case.body.get("stream"):
            await self._check(case, recorded, hang_up_after=self._rng.randint(1, 3))
        else:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(_ask(self._session, case), self._rng.uniform(0, 0.5))

    async def _check(self, case, recorded, hang_up_after=None):
        aborts = self._aborts
        answer = await self._ask_until_admitted(case, hang_up_after)
        if found := fault(case, answer, recorded, is_cut=hang_up_after is not None):
            if aborts % 2 or aborts != self._aborts:  # the operator may have ended it
                self.counts["aborted"] += 1
                await self._check(case, recorded, hang_up_after)
            else:
                self.faults.append(f"{found}\n  for {case.route} {json.dumps(case.body)}")

    async def _ask_until_admitted(self, case, hang_up_after):
        """While it is paused, vLLM 0.35 turns new requests away."""
        while True:
            pauses = self._pauses
            try:
                answer = await _ask(self._session, case, hang_up_after)
                if not (self._paused_since(pauses) and PAUSED in str(answer.events)):
                    return answer
            except aiohttp.ClientPayloadError:  # this route's stream cannot say so, and breaks off
                if not (RUNNER_V2 and case.route == RESPONSES and self._paused_since(pauses)):
                    raise
            while self._pauses % 2:
                await asyncio.sleep(0.05)

    def _paused_since(self, pauses):
        return pauses % 2 or pauses != self._pauses

    async def _operator(self):
        while await self._due.get():
            if not self._disturbances:
                self._disturbances = list(Counter(DISTURBANCES).elements())
                self._rng.shuffle(self._disturbances)
            await asyncio.sleep(self._rng.uniform(0, 0.1))
            await self._disturb(self._disturbances.pop())

    async def _disturb(self, route):
        self.counts[route] += 1
        self._aborts += "abort" in route
        self._pauses += "pause" in route
        await self._call(route)
        if route.startswith("/pause"):
            await self._call("/resume")
        self._pauses += "pause" in route
        self._aborts += "abort" in route

    async def _call(self, route):
        method = "GET" if route == "/metrics" else "POST"
        async with self._session.request(method, route, raise_for_status=True) as reply:
            await reply.read()
