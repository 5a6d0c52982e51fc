"""vLLM keeps its configuration in globals, so each use of it gets a process of its own."""

import importlib
import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from ascend_spec.observe.runs import CouldNotRun, EngineFailed
from ascend_spec.processes import killed_afterwards

_SESSION = f"{__package__}.session"
_ENGINE_DIED = "The engine's process died, as it does when the machine runs out of memory."

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([f"{__package__}.preload"])


def _redirect(log: Path) -> None:
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    os.close(descriptor)


@contextmanager
def _children_write_to(log: Path) -> Iterator[None]:
    """The fork server prints as it imports, and our own output may be JSON."""
    sys.stdout.flush()
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    _redirect(log)
    try:
        yield
    finally:
        for stream, copy in saved.items():
            os.dup2(copy, stream)
            os.close(copy)


def _call(function: str | Callable[..., object], *args: object) -> object:
    try:
        if isinstance(function, str):
            return getattr(importlib.import_module(_SESSION), function)(*args)
        return function(*args)
    except CouldNotRun:
        raise
    except Exception as error:  # not all of the host's errors survive pickling
        traceback.print_exc()
        deaths = getattr(sys.modules.get(_SESSION), "deaths", [])  # the error is only their echo
        raise RuntimeError(" ".join(deaths) or f"{type(error).__name__}: {error}") from None


class EngineProcess:
    """Calls functions in a child, whose output goes to `log`."""

    def __init__(self, log: Path) -> None:
        self._log = log
        with _children_write_to(log):
            self._pool = ProcessPoolExecutor(1, _context, _redirect, (log,))
            try:
                self._process = psutil.Process(self._pool.submit(os.getpid).result())
            except (BrokenProcessPool, EOFError, OSError):
                raise CouldNotRun(f"vLLM could not be loaded. See {log}") from None

    def call(self, function: str | Callable[..., object], *args: object) -> Any:
        """A name stands for a function of session.py, which only the child imports."""
        return self.finish(self.begin(function, *args))

    def begin(self, function: str | Callable[..., object], *args: object) -> Future:
        with self._failures_named():
            return self._pool.submit(_call, function, *args)

    def finish(self, begun: Future) -> Any:
        with self._failures_named():
            return begun.result()

    @contextmanager
    def _failures_named(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            cause = _ENGINE_DIED if isinstance(error, BrokenProcessPool) else error
            raise EngineFailed(f"vLLM failed: {cause}\nIts log is {self._log}") from None

    def __enter__(self) -> "EngineProcess":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self, patience_s: float = 30) -> None:
        with killed_afterwards(self._process), suppress(BrokenProcessPool, TimeoutError):
            self._pool.submit(_call, "stop").exception(patience_s)
        self._pool.shutdown(wait=False)
