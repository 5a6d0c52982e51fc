"""Ends a process that we started, with the workers that it started."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def killed_afterwards(process: psutil.Process) -> Iterator[list[psutil.Process]]:
    """The body may stop it gently. Its family is listed first, as orphans cannot be found."""
    family = [process]
    with suppress(psutil.NoSuchProcess):
        family += process.children(recursive=True)
    try:
        yield family
    finally:
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
