"""Where shards run: on this process's threads, or on a Dask cluster."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from detbench.base.errors import DetbenchError, needs_extra
from detbench.base.parallel import collect, in_threads

Outcome = TypeVar("Outcome")
CONNECT_SECONDS = 5
WORKER_SECONDS = 30


def run_shards(
    tasks: Sequence[Callable[[], Outcome]], label: str, jobs: int | None, scheduler: str | None
) -> list[Outcome]:
    """Each task's outcome, in order. For a scheduler the tasks must pickle."""
    if scheduler is None:
        return in_threads(lambda task: task(), tasks, jobs, label)
    with needs_extra("cluster"):
        import distributed
    import asyncio

    dask: Any = distributed
    try:
        client = dask.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise DetbenchError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)

    def outcome(future: Any) -> Any:
        while not future.done():
            try:
                dask.wait([future], timeout=1)
            # Before Python 3.11 these are two classes.
            except (TimeoutError, asyncio.TimeoutError):
                client.wait_for_workers(1, timeout=WORKER_SECONDS)
        return future.result()

    try:
        with client, client.as_current():
            futures = [client.submit(task, pure=False) for task in tasks]
            return collect(map(outcome, futures), len(tasks), label)
    except DetbenchError:
        raise
    except Exception as error:
        raise DetbenchError(f"the cluster at {scheduler} could not finish: {error!r}") from error
