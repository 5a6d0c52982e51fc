"""ACL Graph: capture, replay, task groups and task updates."""

import itertools
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from ascend_spec.emulator.device import streams
from ascend_spec.emulator.device.backend import Pool, device
from ascend_spec.emulator.device.counters import counts
from ascend_spec.emulator.device.streams import Capture, Recording, Runtime, Stream
from ascend_spec.emulator.device.work import Blocked, DeviceError, Task, Work, now

PoolHandle = tuple[int, int]
_Kind = TypeVar("_Kind", bound=Recording)

_pool_ids = itertools.count(1)
_pools: weakref.WeakValueDictionary[PoolHandle, Pool] = weakref.WeakValueDictionary()
_capture_stream = Stream()


def graph_pool_handle() -> PoolHandle:
    return (0, next(_pool_ids))


@dataclass
class TaskGroup:
    """Captured ops whose arguments an update can replace. It is also the group's handle."""

    tasks: list[Task]

    @property
    def name(self) -> str:
        return ", ".join(task.name for task in self.tasks)

    def check_memory(self, launched_at: int) -> None:
        for task in self.tasks:
            task.check_memory(launched_at)

    def run(self) -> None:
        for task in self.tasks:
            task.run()


@dataclass
class _Update:
    group: TaskGroup
    tasks: list[Task]
    name = "a task update"

    def run(self) -> None:
        self.group.tasks = self.tasks or self.group.tasks


@dataclass
class _Replay:
    steps: list[Work]
    launched_at: int
    done: int = 0  # a replay pauses at an ExternalEvent, and goes on from here
    name = "NPUGraph.replay"

    def run(self) -> None:
        for step in itertools.islice(self.steps, self.done, None):
            if isinstance(step, Task | TaskGroup):
                step.check_memory(self.launched_at)
            try:
                step.run()
            except Blocked as reason:
                held_up = self.steps[min(self.done + 1, len(self.steps) - 1)].name
                raise Blocked(f"a replay missed the update of {held_up}: {reason}") from None
            self.done += 1


class NPUGraph:
    def __init__(self) -> None:
        self._steps: list[Work] | None = None
        self._pool: Pool | None = None
        self._pool_handle: PoolHandle | None = None
        self._thread: int | None = None
        self._has_collective = False

    def capture_begin(
        self, pool: PoolHandle | None = None, capture_error_mode: str = "global"
    ) -> None:
        origin = streams.current_stream().stream_id
        if os.environ.get("TASK_QUEUE_ENABLE") == "2":
            raise DeviceError("capture_begin: TASK_QUEUE_ENABLE=2 does not support capture")
        if origin == 0:
            raise DeviceError("capture_begin: the default stream cannot be captured")
        if self._pool is not None:
            raise DeviceError("capture_begin: this NPUGraph already holds a capture")
        if Runtime.capture:
            raise DeviceError("capture_begin: another capture is in progress")
        self._pool_handle = pool or graph_pool_handle()
        self._pool = _pools.setdefault(self._pool_handle, device.Pool())
        self._thread = None if capture_error_mode == "relaxed" else threading.get_ident()
        Runtime.capture = Capture(origin, self._pool, members={origin})
        streams.route_allocations()

    def capture_end(self) -> None:
        capture = Runtime.capture
        if capture is None or capture.origin != streams.current_stream().stream_id:
            raise DeviceError("capture_end: a capture must end on the stream that began it")
        if self._thread not in (None, threading.get_ident()):
            raise DeviceError("capture_end: a capture must end on the thread that began it")
        open_group, Runtime.capture, Runtime.recording = Runtime.recording, None, None
        capture.pool = None  # captured events keep the Capture; only graphs keep the pool
        streams.route_allocations()
        if open_group:
            raise DeviceError("capture_end: a task group is still open")
        if capture.unjoined:
            raise DeviceError("capture_end: a stream that joined the capture was not joined back")
        self._steps = capture.steps
        self._has_collective = any(isinstance(s, Task) and s.collective for s in capture.steps)
        counts.captures += 1

    def replay(self) -> None:
        if self._steps is None:
            raise DeviceError("NPUGraph.replay: the graph holds no capture")
        if Runtime.capture:
            raise DeviceError("NPUGraph.replay: illegal during capture")
        counts.replays += 1
        replay = _Replay(self._steps, now())
        streams.current_stream().submit(replay, late=True, collective=self._has_collective)

    def pool(self) -> PoolHandle | None:
        return self._pool_handle

    def reset(self) -> None:
        self._steps = self._pool = self._pool_handle = None


@contextmanager
def graph(
    npu_graph: NPUGraph,
    pool: PoolHandle | None = None,
    stream: Stream | None = None,
    capture_error_mode: str = "global",
) -> Iterator[None]:
    streams.synchronize()
    with streams.stream(stream or _capture_stream):
        npu_graph.capture_begin(pool, capture_error_mode)
        try:
            yield
        except BaseException:
            Runtime.recording = None  # so that the first error is the one reported
            raise
        finally:
            npu_graph.capture_end()


def is_current_stream_capturing() -> bool:
    return streams.capture_of(streams.current_stream().stream_id) is not None


@dataclass(kw_only=True)
class _OpenUpdate(Recording):
    group: TaskGroup


def _open(call: str, recording: Recording, in_capture: bool) -> None:
    if bool(streams.capture_of(recording.stream_id)) != in_capture:
        raise DeviceError(f"{call}: the stream must {'' if in_capture else 'not '}be capturing")
    if Runtime.recording:
        raise DeviceError(f"{call}: another task group or update is open")
    Runtime.recording = recording


def _close(call: str, stream: Stream, kind: type[_Kind]) -> _Kind:
    recording = Runtime.recording
    if type(recording) is not kind or recording.stream_id != stream.stream_id:
        raise DeviceError(f"{call}: nothing was begun on this stream")
    Runtime.recording = None
    return recording


def graph_task_group_begin(stream: Stream) -> None:
    _open("graph_task_group_begin", Recording(stream.stream_id), in_capture=True)


def graph_task_group_end(stream: Stream) -> TaskGroup:
    group = TaskGroup(_close("graph_task_group_end", stream, Recording).tasks)
    if any(task.collective for task in group.tasks):
        raise DeviceError(f"{group.name}: a task group holds single operators only")
    stream.submit(group)
    return group


def graph_task_update_begin(stream: Stream, handle: TaskGroup) -> None:
    _open("graph_task_update_begin", _OpenUpdate(stream.stream_id, group=handle), in_capture=False)


def graph_task_update_end(stream: Stream) -> None:
    update = _close("graph_task_update_end", stream, _OpenUpdate)
    issued = TaskGroup(update.tasks)
    if update.tasks and issued.name != update.group.name:
        raise DeviceError(f"the update issued [{issued.name}] for a group of [{update.group.name}]")
    counts.task_updates += 1
    stream.submit(_Update(update.group, update.tasks))
