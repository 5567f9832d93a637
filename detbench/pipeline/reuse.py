"""Reading the ground truth once for many results."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Value = TypeVar("Value")
_kept: ContextVar[dict[Hashable, Any] | None] = ContextVar("kept", default=None)


@contextmanager
def reusing_ground_truth() -> Iterator[None]:
    """Within this block all evaluations must have the same ground truth and settings."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def reused(key: Hashable, read: Callable[[], Value]) -> Callable[[], Value]:
    """`read`, or inside `reusing_ground_truth` a version that any thread calls only once."""
    kept = _kept.get()
    if kept is None:
        return read

    def read_once() -> Value:
        if key not in kept:
            kept[key] = read()
        value: Value = kept[key]
        return value

    return read_once
