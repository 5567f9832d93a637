"""Waiting for a cluster, with a stand-in for Dask."""

import asyncio
import sys
from unittest.mock import MagicMock

from detbench.cluster.workers import connected


def test_a_slow_shard_is_waited_for_on_python_3_10(monkeypatch):
    # There, asyncio's error is not the builtin one.
    monkeypatch.setattr(asyncio, "TimeoutError", type("TimeoutError", (Exception,), {}))
    dask = MagicMock()
    dask.wait.side_effect = asyncio.TimeoutError
    future = dask.Client.return_value.submit.return_value
    future.done.side_effect, future.result.return_value = [False, False, True], "ledger"
    monkeypatch.setitem(sys.modules, "distributed", dask)
    with connected("stand-in") as cluster:
        assert list(cluster.outcomes([cluster.submit(print)])) == ["ledger"]
