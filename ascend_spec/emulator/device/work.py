"""The queues behind streams, and the work that they hold.

Queued work runs when something waits for it, which is the latest that a real device could run it.
That is what exposes a pinned buffer overwritten too soon, or a result read before its event.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

import torch

from ascend_spec.emulator.device.backend import Block, device
from ascend_spec.emulator.device.counters import counts

QUEUE_DEPTH = 256  # past this, the oldest work runs; it bounds the memory held by temporaries

lock = threading.RLock()


class DeviceError(RuntimeError):
    """Something that an NPU would refuse, hang on or get wrong."""


class Blocked(Exception):
    """The work waits for something that the host has not issued."""


class Work(Protocol):
    @property
    def name(self) -> str: ...

    def run(self) -> None: ...


@dataclass
class Task:
    """One op, with its scalars frozen and its tensors reduced to addresses."""

    name: str
    kernel: Callable[[], object]
    blocks: Sequence[Block]
    collective: bool = False

    def check_memory(self, launched_at: int) -> None:
        """Memory freed after the launch is fine: the allocator orders reuse on the stream."""
        for block in self.blocks:
            if 0 < block.freed_at < launched_at:
                raise DeviceError(
                    f"{self.name} uses device memory that has been freed. Graphs and weak "
                    "references hold addresses, and keep no tensor alive."
                )

    def run(self) -> None:
        try:
            self.kernel()
        except (RuntimeError, IndexError, ValueError) as error:
            raise DeviceError(f"{self.name}: {error}") from error


@dataclass(frozen=True)
class Point:
    """Reached when the first `count` items of a queue have run. As work, it waits for that."""

    queue: "Queue"
    count: int
    name = "a wait for another stream"

    @property
    def reached(self) -> bool:
        return self.queue.finished >= self.count

    def run(self) -> None:
        self.queue.run_until(self.count)


class Queue:
    def __init__(self) -> None:
        self.items: deque[Work] = deque()
        self.finished = 0
        self._running = False
        self._last_collective = 0

    def end(self) -> Point:
        return Point(self, self.finished + len(self.items))

    def run_until(self, count: int) -> None:
        if self.finished >= count:
            return
        if self._running:
            raise Blocked("streams wait for each other")
        self._running = True
        try:
            with host_execution():
                while self.finished < count:
                    self._run_first()
        finally:
            self._running = False

    def _run_first(self) -> None:
        try:
            self.items[0].run()
        except DeviceError:
            self._retire_first()
            raise
        self._retire_first()

    def _retire_first(self) -> None:
        self.items.popleft()
        self.finished += 1

    def submit(self, work: Work, *, late: bool = False, collective: bool = False) -> None:
        """Runs `work` at once on an idle queue, unless it is marked `late`."""
        with lock:
            idle = not self.items
            self.items.append(work)
            end = self.end().count
            if collective:
                self._last_collective = end
                _with_collectives.add(self)
            self.catch_up(end if idle and not late else end - QUEUE_DEPTH)
            _serve_peers()

    def catch_up(self, count: int) -> None:
        """Runs towards `count`, as far as the host has unblocked the way."""
        with lock, suppress(Blocked):
            self.run_until(count)

    def discard(self) -> None:
        self.finished += len(self.items)
        self.items.clear()


_with_collectives: set[Queue] = set()


def _serve_peers() -> None:
    """Collectives cannot be left queued: another process may be waiting in the same one."""
    for queue in list(_with_collectives):
        with suppress(Blocked):
            queue.run_until(queue._last_collective)
            _with_collectives.discard(queue)


def wait_for(point: Point) -> None:
    with lock:
        try:
            point.run()
        except Blocked as reason:
            point.queue.discard()  # an NPU would hang; here the process can carry on and report
            raise DeviceError(f"deadlock: {reason}") from None


@contextmanager
def host_execution() -> Iterator[None]:
    """Hides the device's own arithmetic from the caller's modes and autograd state."""
    start, so_far = time.perf_counter(), counts.device_seconds
    cpu_start = time.thread_time() - counts.device_cpu_seconds
    with torch.inference_mode(), torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        try:
            yield
        finally:  # work that is blocked halfway has taken time too
            counts.device_seconds = so_far + time.perf_counter() - start  # nested uses count once
            counts.device_cpu_seconds = time.thread_time() - cpu_start


def now() -> int:
    return device.tick()
