"""Replaces an attribute for a while."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def temporarily(owner: object, name: str, value: object) -> Iterator[None]:
    """An attribute that `owner` only inherited is inherited again afterwards."""
    is_own, stock = name in vars(owner), vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if is_own:
            setattr(owner, name, stock)
        else:
            delattr(owner, name)
