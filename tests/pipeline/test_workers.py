"""Waiting for a real Dask cluster, on loopback."""

import time
from functools import partial

import pytest
from distributed import LocalCluster

import detbench
from detbench.cluster import workers

PLACES = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}


def test_a_task_that_outlasts_one_wait_is_waited_for():
    """Before Python 3.11, Dask's time-out is not the builtin error. CI runs this there too."""
    with (
        LocalCluster(n_workers=1, processes=False, protocol="tcp", **PLACES) as local,
        workers.connected(local.scheduler_address) as cluster,
    ):
        slow = cluster.submit(partial(time.sleep, 1.3))
        assert list(cluster.outcomes([cluster.submit(str, slow)])) == ["None"]


def test_a_scheduler_without_workers_is_given_up(monkeypatch):
    monkeypatch.setattr(workers, "WORKER_SECONDS", 0.1)
    with (
        LocalCluster(n_workers=0, processes=False, protocol="tcp", **PLACES) as local,
        pytest.raises(detbench.DetbenchError, match="has had no worker"),
        workers.connected(local.scheduler_address) as cluster,
    ):
        list(cluster.outcomes([cluster.submit(time.time)]))
