"""Threads over independent pieces of work. Kernels and the parser release the GIL."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

from detbench.base.errors import DetbenchError, expect

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# The command line sets this to draw a progress bar: (outcomes, total, label) -> outcomes.
progress: ContextVar[Callable[[Iterable[Any], int, str], Iterable[Any]] | None] = ContextVar(
    "progress", default=None
)
MOST_DEFAULT_JOBS = 8
_jobs: ContextVar[int | None] = ContextVar("jobs", default=None)
# An event for each pool that this work runs within, set once nobody waits for that pool's outcomes.
_pools_ended: ContextVar[tuple[threading.Event, ...]] = ContextVar("pools_ended", default=())


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:
        """Python 3.12's. Before that, all instances share a lock, which a fork may copy as held."""

        def __init__(self, compute):
            self.compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self.compute.__name__] = self.compute(instance)
            return value


class ForkSafeLock:
    """A lock that a forked child finds free, whichever thread held it in the parent."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_turns = ForkSafeLock()


def in_turn(is_piecemeal: bool) -> AbstractContextManager[None]:
    """A block that only one thread runs at a time, if its work is many short calls.

    Each system call, kernel or NumPy loop hands the GIL to a waiting thread. Two threads whose
    calls are short take longer over that than they would one after the other. Blocks may not nest.
    """
    return _turns if is_piecemeal else nullcontext()


@contextmanager
def using_jobs(jobs: int | None) -> Iterator[None]:
    """Limit the threads of all work within. None leaves the limit as it is."""
    expect("jobs", jobs, (Real, type(None)), "a number")
    if jobs is not None and jobs < 1:
        raise DetbenchError(f"jobs must be at least 1, not {jobs}")
    token = _jobs.set(jobs or _jobs.get())
    try:
        yield
    finally:
        _jobs.reset(token)


def thread_count() -> int:
    """The limit in force, or by default the cores that this process may use."""
    if jobs := _jobs.get():
        return jobs
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_DEFAULT_JOBS)


def collect(outcomes: Iterable[Outcome], total: int, label: str) -> list[Outcome]:
    """The outcomes as a list, shown as progress if they have a label."""
    show = progress.get()
    return list(show(outcomes, total, label) if show and label else outcomes)


def in_threads(
    work: Callable[[Item], Outcome],
    items: Sequence[Item],
    label: str = "",
    *,
    inner_jobs: int | None = 1,
) -> list[Outcome]:
    """`[work(item) for item in items]`. The pool ends with the call, so forking is safe.

    inner_jobs: the threads that each item may use while others run beside it.
    """
    threads = min(thread_count(), len(items))
    if threads <= 1:
        return collect(map(work, items), len(items), label)
    pool, ended = ThreadPoolExecutor(threads), threading.Event()
    # The threads share the caller's record of inputs, but only the caller draws progress.
    context = copy_context()
    context.run(progress.set, None)
    context.run(_jobs.set, inner_jobs)
    context.run(_pools_ended.set, (*_pools_ended.get(), ended))
    try:
        outcomes = pool.map(lambda item: context.copy().run(work, item), items)
        return collect(outcomes, len(items), label)
    finally:
        ended.set()
        pool.shutdown(cancel_futures=True)


def as_they_come(work: Callable[[Item], Outcome], items: Iterable[Item]) -> Generator[Outcome]:
    """`map(work, items)` on threads, which are only a few items ahead of the caller."""
    if (threads := thread_count()) <= 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        waiting: deque[Future[Outcome]] = deque()
        for item in items:
            stop_if_abandoned()
            waiting.append(pool.submit(work, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
        pool.shutdown()
    finally:
        # The garbage collector closes an abandoned generator on any thread, which may then hold a
        # lock of the threading module. To wait for the pool there would be a deadlock.
        pool.shutdown(wait=False, cancel_futures=True)


def stop_if_abandoned() -> None:
    """Raise if an error beside this work has ended it. Long work calls this between its steps."""
    if any(ended.is_set() for ended in _pools_ended.get()):
        raise CancelledError


def run_pair(first: Callable[[], Item], second: Callable[[], Outcome]) -> tuple[Item, Outcome]:
    """Two different pieces of work at once."""
    calls: list[Callable[[], Any]] = [first, second]
    one, other = in_threads(lambda call: call(), calls, inner_jobs=_jobs.get())
    return one, other
