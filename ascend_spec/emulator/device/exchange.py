"""How the ranks of a group meet in a collective, and how a meeting that must fail is told apart.

Every rank sends every other one an envelope of one size, whatever its call. So gloo never sees a
mismatch, and each rank learns what the others called. Small tensors travel in the envelope itself.
"""

import os
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import cast

import psutil
import torch
import torch.distributed as dist
from torch import Tensor

IDLE_SECONDS = 10.0  # an absent rank that has done nothing for this long is not coming
_IDLE_LOAD = 0.02  # of one core
_WANTS_TO_RUN = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)  # a full machine starves a rank
_DEFAULT_EXEC_TIMEOUT = 1836  # seconds, as HCCL's

_MOST_TENSORS = 2
_HEADER = struct.Struct(f"160s80s{_MOST_TENSORS}q")  # the call, its shapes, each tensor's bytes
_ENVELOPE = 2**14
_INLINE = _ENVELOPE - _HEADER.size
_ALIGNMENT = 8
_LABEL = 64  # bytes, ahead of what one rank sends another


class CollectiveError(RuntimeError):
    pass


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


def _text(field: bytes) -> str:
    return field.rstrip(b"\0").decode()


def _threads(pid: int) -> Iterator[tuple[float, str]]:
    """The CPU time and state of those of a process and its children. gloo's only poll."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for member in (process, *process.children(recursive=True)):
            for thread in member.threads():
                if "gloo" not in (own := psutil.Process(thread.id)).name():
                    yield thread.user_time + thread.system_time, own.status()


class _Activity:
    """Tells whether any of some processes has worked since the last look."""

    def __init__(self) -> None:
        self._seconds, self._looked = 0.0, time.monotonic()

    def goes_on(self, pids: list[int]) -> bool:
        threads = [thread for pid in pids for thread in _threads(pid)]
        before, since = self._seconds, self._looked
        self._seconds, self._looked = sum(seconds for seconds, _ in threads), time.monotonic()
        has_run = abs(self._seconds - before) > _IDLE_LOAD * (self._looked - since)
        return has_run or any(state in _WANTS_TO_RUN for _, state in threads)


class Exchange:
    def __init__(
        self, store: dist.Store, rank: int, size: int, timeout: timedelta, world: "Exchange | None"
    ) -> None:
        self.rank, self.size = rank, size
        self._store, self._world = store, world
        store.set(f"pid/{rank}", str(os.getpid()))
        self._announce("")
        # It has a group's collectives, though torch's stubs leave them out.
        self._gloo = cast(dist.ProcessGroup, dist.ProcessGroupGloo(store, rank, size, timeout))
        self._failure = ""

    def meet(self, call: str, *tensors: Tensor) -> list[list[Tensor]]:
        """For each of `tensors`, that of every rank, flat. All ranks must give the same `call`."""
        if self._failure:  # the ranks are out of step for good
            raise CollectiveError(self._failure)
        flat = [tensor.contiguous().view(-1) for tensor in tensors]
        if self.size == 1:
            return [[tensor.clone()] for tensor in flat]
        try:
            return self._meet(call, " ".join(str(list(t.shape)) for t in tensors), flat)
        except CollectiveError as error:
            self._failure = str(error)
            raise

    def send(self, peer: int, amount: str, tensor: Tensor) -> None:
        """It returns once the peer has received, as HCCL's holds up its stream."""
        label = bytearray(amount.encode().ljust(_LABEL, b"\0"))
        for part in (torch.frombuffer(label, dtype=torch.uint8), tensor.view(-1).view(torch.uint8)):
            self._gloo.send([part], peer, 0).wait()

    def receive(self, peer: int, amount: str, tensor: Tensor) -> None:
        label = torch.zeros(_LABEL, dtype=torch.uint8, device="cpu")
        self._gloo.recv([label], peer, 0).wait()
        if (sent := _text(label.numpy().tobytes())) != amount:
            raise CollectiveError(f"rank {peer} sends {sent}, and this one expects {amount}")
        self._gloo.recv([tensor.view(-1).view(torch.uint8)], peer, 0).wait()

    def _meet(self, call: str, shapes: str, flat: list[Tensor]) -> list[list[Tensor]]:
        sizes = [tensor.nbytes for tensor in flat] + [0] * (_MOST_TENSORS - len(flat))
        body = bytearray(_HEADER.pack(call.encode(), shapes.encode(), *sizes))
        for tensor in filter(Tensor.numel, flat):
            body += tensor.view(torch.uint8).numpy().data
            body += bytes(-len(body) % _ALIGNMENT)

        described = f"{call} {shapes}"
        received = self._gather(body[:_ENVELOPE], _ENVELOPE, described)
        headers = [_HEADER.unpack_from(row) for row in received.numpy()]
        if len({header[0] for header in headers}) > 1:
            calls = (f"rank {i}: {_text(h[0])} {_text(h[1])}" for i, h in enumerate(headers))
            raise CollectiveError(f"the group's ranks make different calls. {'; '.join(calls)}")
        rest = max(sum(map(_padded, header[2:])) for header in headers) - _INLINE
        if rest > 0:
            received = torch.cat([received, self._gather(body[_ENVELOPE:], rest, described)], 1)

        found: list[list[Tensor]] = [[] for _ in flat]
        for row, header in zip(received, headers, strict=True):
            start = _HEADER.size
            for parts, tensor, size in zip(found, flat, header[2:], strict=False):
                parts.append(row[start : start + size].view(tensor.dtype))
                start += _padded(size)
        return found

    def _gather(self, data: bytearray, width: int, call: str) -> Tensor:
        sent = torch.frombuffer(data.ljust(width, b"\0"), dtype=torch.uint8)
        received = torch.empty((self.size, width), dtype=torch.uint8, device="cpu")
        work = self._gloo.allgather([list(received.unbind())], [sent])
        if not _ends_soon(work, call):
            (self._world or self)._watch(work, f"{call}, in a group of {self.size}")
        return received

    def _announce(self, call: str) -> None:
        self._store.set(f"call/{self.rank}", call)

    def _read(self, key: str) -> list[str]:
        return [self._store.get(f"{key}/{rank}").decode() for rank in range(self.size)]

    def _watch(self, work: dist.Work, call: str) -> None:
        """A late rank may be compiling, so waiting goes on while any rank of the world works."""
        self._announce(call)
        pids = [int(pid) for pid in self._read("pid")]
        limit = int(os.environ.get("HCCL_EXEC_TIMEOUT", _DEFAULT_EXEC_TIMEOUT)) or float("inf")
        start = last_work = time.monotonic()
        activity = _Activity()
        while not _ends_soon(work, call):
            calls, now = self._read("call"), time.monotonic()
            if activity.goes_on([pid for pid, own in zip(pids, calls, strict=True) if not own]):
                last_work = now
            if now - last_work > IDLE_SECONDS or now - start > limit:
                ranks = (f"rank {i}: {c or 'in no collective'}" for i, c in enumerate(calls))
                raise CollectiveError(
                    f"a rank has not come after {now - start:.0f} s. {'; '.join(ranks)}"
                )
        self._announce("")


def _ends_soon(work: dist.Work, call: str) -> bool:
    with suppress(RuntimeError):  # a timeout, which leaves the work going, or the work's own error
        return work.wait(timedelta(seconds=IDLE_SECONDS / 5))
    if not work.is_completed():
        return False
    try:
        return work.wait()
    except RuntimeError as error:
        raise CollectiveError(f"a rank has gone, while this one is in {call}: {error}") from None
