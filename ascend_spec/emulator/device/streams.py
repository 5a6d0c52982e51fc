"""Streams and events, as torch.npu presents them."""

import itertools
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch.types import Device

from ascend_spec.emulator.device.backend import Pool, device
from ascend_spec.emulator.device.counters import counts
from ascend_spec.emulator.device.work import (
    Blocked,
    DeviceError,
    Point,
    Queue,
    Task,
    Work,
    now,
    wait_for,
)

STREAM_POOL = 32  # torch_npu hands these out in turn, so two Stream objects can be one stream


@dataclass
class Capture:
    """A capture in progress. Launch order is a valid order for the work of all its streams."""

    origin: int
    pool: Pool | None
    steps: list[Work] = field(default_factory=list)
    members: set[int] = field(default_factory=set)
    unjoined: dict[int, int] = field(default_factory=dict)  # side stream -> time of its last work


@dataclass
class Recording:
    """An open task group or task update: it takes the stream's launches."""

    stream_id: int
    tasks: list[Task] = field(default_factory=list)


class _State(threading.local):
    stream_id = 0


class Runtime:
    """One capture, and one group or update, can be open in a process."""

    queues = tuple(Queue() for _ in range(1 + STREAM_POOL))
    next_stream = itertools.cycle(range(1, 1 + STREAM_POOL))
    thread = _State()
    capture: Capture | None = None
    recording: Recording | None = None


def capture_of(stream_id: int) -> Capture | None:
    capture = Runtime.capture
    return capture if capture and stream_id in capture.members else None


def route_allocations() -> None:
    capture = capture_of(Runtime.thread.stream_id)
    device.allocate_from(capture.pool if capture else None)


def _submit(stream_id: int, work: Work, **options: bool) -> None:
    if capture := capture_of(stream_id):
        if Runtime.recording:
            raise DeviceError(
                f"{work.name}: only the group's own ops may be issued in a task group"
            )
        capture.steps.append(work)
        if stream_id != capture.origin:
            capture.unjoined[stream_id] = now()
    elif Runtime.capture and stream_id == 0:
        raise DeviceError(f"{work.name}: the default stream takes no work during capture")
    else:
        Runtime.queues[stream_id].submit(work, **options)


def launch(task: Task, late: bool = False) -> None:
    """Gives an op to the current stream."""
    task.check_memory(now())
    stream_id, recording = Runtime.thread.stream_id, Runtime.recording
    if recording and recording.stream_id == stream_id:
        recording.tasks.append(task)
        return
    counts.launches += not capture_of(stream_id)
    counts.collectives += task.collective and not capture_of(stream_id)
    _submit(stream_id, task, late=late, collective=task.collective)


def refuse_in_capture(action: str) -> None:
    if Runtime.capture:
        raise DeviceError(f"{action} synchronises with the device, which is illegal during capture")


def block_host(action: str, *points: Point) -> None:
    refuse_in_capture(action)
    counts.syncs += 1
    for point in points:
        wait_for(point)


def drain_current_stream(action: str) -> None:
    block_host(action, Runtime.queues[Runtime.thread.stream_id].end())


def synchronize(device: Device = None) -> None:
    block_host("torch.npu.synchronize", *(queue.end() for queue in Runtime.queues))


def _poll(action: str, point: Point) -> bool:
    """A poll lets the device catch up, or a loop that polls would never end."""
    refuse_in_capture(action)
    point.queue.catch_up(point.count)
    return point.reached


class Stream:
    def __init__(
        self, device: Device = None, priority: int = 0, stream_id: int | None = None
    ) -> None:
        self.stream_id = next(Runtime.next_stream) if stream_id is None else stream_id

    @property
    def device(self) -> torch.device:
        return torch.device("npu", device.current_device())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.stream_id == self.stream_id

    def __hash__(self) -> int:
        return self.stream_id

    def submit(self, work: Work, **options: bool) -> None:
        _submit(self.stream_id, work, **options)

    def end(self) -> Point:
        return Runtime.queues[self.stream_id].end()

    def synchronize(self) -> None:
        block_host("Stream.synchronize", self.end())

    def query(self) -> bool:
        return _poll("Stream.query", self.end())

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        event.wait(self)

    def wait_stream(self, other: "Stream") -> None:
        self.wait_event(other.record_event())


def current_stream(device: Device = None) -> Stream:
    return Stream(stream_id=Runtime.thread.stream_id)


def default_stream(device: Device = None) -> Stream:
    return Stream(stream_id=0)


def set_stream(stream: Stream) -> None:
    Runtime.thread.stream_id = stream.stream_id
    route_allocations()


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    previous = current_stream()
    set_stream(stream or previous)
    try:
        yield
    finally:
        set_stream(previous)


@dataclass(frozen=True)
class _CapturedRecord:
    capture: Capture
    stream_id: int
    time: int


class Event:
    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self._record: Point | _CapturedRecord | None = None

    def record(self, stream: Stream | None = None) -> None:
        stream = stream or current_stream()
        capture = capture_of(stream.stream_id)
        self._record = (
            _CapturedRecord(capture, stream.stream_id, now()) if capture else stream.end()
        )

    def wait(self, stream: Stream | None = None) -> None:
        stream, record = stream or current_stream(), self._record
        if isinstance(record, _CapturedRecord):
            self._join(record, stream)
        elif record and capture_of(stream.stream_id):
            raise DeviceError("Event.wait: a capture cannot wait for an event recorded outside it")
        elif record and not record.reached:
            stream.submit(record, late=True)

    @staticmethod
    def _join(record: _CapturedRecord, stream: Stream) -> None:
        capture = record.capture
        if capture is not Runtime.capture or stream.stream_id == 0:
            raise DeviceError("Event.wait: a captured event serves only its own capture's streams")
        capture.members.add(stream.stream_id)
        if capture.unjoined.get(record.stream_id, 0) < record.time:
            capture.unjoined.pop(record.stream_id, None)
        if stream.stream_id != capture.origin:
            capture.unjoined[stream.stream_id] = now()
        route_allocations()

    def _point(self, action: str) -> Point:
        if isinstance(self._record, _CapturedRecord):
            raise DeviceError(f"{action}: the event was recorded in a capture")
        return self._record or Point(Runtime.queues[0], 0)

    def synchronize(self) -> None:
        block_host("Event.synchronize", self._point("Event.synchronize"))

    def query(self) -> bool:
        return _poll("Event.query", self._point("Event.query"))


@dataclass
class _Flag:
    raised: bool = False
    queued_records: deque[Point] = field(default_factory=deque)


@dataclass
class _RaiseFlag:
    flag: _Flag
    name = "ExternalEvent.record"

    def run(self) -> None:
        self.flag.raised = True


@dataclass
class AwaitFlag:
    flag: _Flag
    name = "ExternalEvent.wait"

    def run(self) -> None:
        records = self.flag.queued_records
        while records and (records[0].reached or not self.flag.raised):
            records[0].run()
            records.popleft()
        if not self.flag.raised:
            raise Blocked("nothing records the ExternalEvent that the stream waits for")
        self.flag.raised = False


class ExternalEvent:
    """A flag, not a counter: a record raises it, and the wait that it releases lowers it."""

    def __init__(self) -> None:
        self._flag = _Flag()
        self._awaited = False

    def record(self, stream: Stream | None = None) -> None:
        stream = stream or current_stream()
        self._awaited = False
        if not capture_of(stream.stream_id):
            end = stream.end()
            self._flag.queued_records.append(Point(end.queue, end.count + 1))
        stream.submit(_RaiseFlag(self._flag))

    def wait(self, stream: Stream | None = None) -> None:
        if self._awaited:
            raise DeviceError("ExternalEvent.wait: called twice with no record in between")
        self._awaited = True
        (stream or current_stream()).submit(AwaitFlag(self._flag), late=True)

    def reset(self, stream: Stream | None = None) -> None:
        """The wait has lowered the flag already."""
