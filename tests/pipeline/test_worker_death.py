"""A reduction on a cluster of processes on loopback, one of which dies at a chosen stage."""

import os
from functools import partial

import pytest
from distributed import LocalCluster
from support import KITTI, run

import detbench
from detbench.cluster import exchange, workers
from detbench.pipeline import units

# The task in which a worker dies, and how many of its kind go before.
STAGES = {
    "matching": ("score", 2),
    "exchange": ("_within", 3),
    "reduction": ("_stepped", 5),
}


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


@pytest.mark.parametrize("stage", STAGES)
def test_a_worker_s_death_changes_nothing(stage, cluster, paths, tmp_path, monkeypatch):
    monkeypatch.setattr(units, "SHARD_ROWS", 200)
    monkeypatch.setattr(exchange, "PIECE_ROWS", 80)
    monkeypatch.setattr(exchange, "FAN_OUT", 3)
    (name, earlier), marker, seen = STAGES[stage], tmp_path / "died", []
    submit = workers.Cluster.submit

    # Being local, it is pickled by value, so the workers need not import this file.
    def dying_once(task, *inputs):
        if not marker.exists():
            marker.touch()
            os._exit(1)
        return task(*inputs)

    def submit_fatal(self, task, *inputs, **options):
        seen.append(getattr(task, "func", task).__name__)
        is_fatal = seen[-1] == name and seen.count(name) == earlier + 1
        return submit(self, partial(dying_once, task) if is_fatal else task, *inputs, **options)

    monkeypatch.setattr(workers.Cluster, "submit", submit_fatal)
    found = detbench.evaluate(
        "kitti", *paths, scheduler=cluster.scheduler_address, keep_ledger=False
    )
    assert marker.exists() and found.totals and not found.ledgers
    expected = detbench.evaluate("kitti", *paths)
    assert detbench.explain(found).to_json() == detbench.explain(expected).to_json()
