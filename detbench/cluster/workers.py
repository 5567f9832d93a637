"""A Dask cluster, as far as the pipeline needs one."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from detbench.base.errors import DetbenchError, needs_extra

Future: TypeAlias = Any
CONNECT_SECONDS = 5
WORKER_SECONDS = 30


def _itself(value: Any) -> Any:
    return value


class Cluster:
    """A client's tasks. They must pickle and leave their inputs as they are, for Dask's reruns."""

    def __init__(self, dask: Any, client: Any) -> None:
        self._dask, self._client = dask, client

    def submit(self, task: Callable[..., Any], *inputs: Future, urgent: bool = False) -> Future:
        """Start a task. Other arguments go in a `partial`, which Dask does not search for keys."""
        # Tasks that start in the order given also end about so, which keeps the progress moving.
        return self._client.submit(task, *inputs, pure=False, priority=int(urgent), fifo_timeout=0)

    def shared(self, value: Any) -> Future:
        """An input of many tasks, sent once. Unlike scattered data, it outlives any worker."""
        return self.submit(partial(_itself, value), urgent=True)

    def finished(self, futures: list[Future]) -> Iterator[Future]:
        """Yield each future once it has ended. The list is emptied, so that workers can let go."""
        futures.reverse()
        while futures:
            future = futures.pop()
            while not future.done():
                try:
                    self._dask.wait([future], timeout=1)
                # Before Python 3.11 these are two classes.
                except (TimeoutError, asyncio.TimeoutError):
                    self._wait_for_a_worker()
            yield future

    def _wait_for_a_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except (TimeoutError, asyncio.TimeoutError) as error:
            raise DetbenchError(
                f"the Dask scheduler has had no worker for {WORKER_SECONDS} seconds; start one "
                "with `dask worker ADDRESS`"
            ) from error

    def outcomes(self, futures: list[Future]) -> Iterator[Any]:
        return (future.result() for future in self.finished(futures))


@contextmanager
def connected(scheduler: str) -> Iterator[Cluster]:
    with needs_extra("cluster"):
        import distributed

    dask: Any = distributed
    try:
        client = dask.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise DetbenchError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        with client, client.as_current():
            yield Cluster(dask, client)
    except DetbenchError:
        raise
    except Exception as error:
        raise DetbenchError(f"the cluster at {scheduler} could not finish: {error!r}") from error


def client_memory() -> int:
    """The bytes that this process may use, within any container's limit."""
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT)
