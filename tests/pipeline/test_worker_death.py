"""A reduction on a cluster of processes on loopback, one of which dies at a chosen stage."""

import os
from functools import partial

import pytest
from distributed import LocalCluster
from support import KITTI, run

import detbench
from detbench.cluster import exchange, workers
from detbench.pipeline import units

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    places = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **places) as own:
        yield own


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    for side, source in zip(("gt", "results"), KITTI, strict=True):
        run("convert", "kitti", side, source, folder / f"{side}.parquet")
    return folder / "gt.parquet", folder / "results.parquet"


# The first tasks score shards, most of the rest exchange entries, and the last sum them up.
@pytest.mark.parametrize("share_done", [0.01, 0.3, 0.7, 0.97])
def test_a_worker_s_death_changes_nothing(share_done, cluster, paths, tmp_path, monkeypatch):
    monkeypatch.setattr(units, "SHARD_ROWS", 200)
    monkeypatch.setattr(exchange, "PIECE_ROWS", 80)
    monkeypatch.setattr(exchange, "FAN_OUT", 3)
    # The worker that the last case killed may still be starting.
    cluster.wait_for_workers(2, timeout=60)
    marker, submitted, fatal = tmp_path / "died", [], []
    submit = workers.Cluster.submit

    # Being local, it is pickled by value, so the workers need not import this file.
    def dying_once(task, *inputs):
        if not marker.exists():
            marker.touch()
            os._exit(1)
        return task(*inputs)

    def submit_fatal(self, task, *inputs, **options):
        submitted.append(task)
        task = partial(dying_once, task) if len(submitted) in fatal else task
        return submit(self, task, *inputs, **options)

    monkeypatch.setattr(workers.Cluster, "submit", submit_fatal)
    options = {"scheduler": cluster.scheduler_address, "keep_ledger": False}
    detbench.evaluate("kitti", *paths, **options)
    fatal.append(len(submitted) + 1 + int(share_done * len(submitted)))
    reduced = detbench.evaluate("kitti", *paths, **options)
    assert marker.exists() and not reduced.ledgers
    expected = detbench.evaluate("kitti", *paths)
    assert detbench.explain(reduced).to_json() == detbench.explain(expected).to_json()
